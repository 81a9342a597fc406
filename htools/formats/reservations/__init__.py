"""Reservations as text: scontrol's words coming in, reports going out, and the saved form."""
