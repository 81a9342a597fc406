"""Reservations on a Ganeti cluster: allocation, checks, the earliest placement, and vacating nodes."""
