"""Reservations on a Ganeti cluster: what they close, what breaks them, when there is room, and how to clear them."""
