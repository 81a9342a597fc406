"""Reservations for people, and as JSON."""
