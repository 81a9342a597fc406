"""Ganeti's text dump, as `hscan` and `hail -S` write it."""
