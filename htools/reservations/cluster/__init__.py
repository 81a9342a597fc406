"""Reservations on a cluster: what they close, what breaks them, and when there is room."""
