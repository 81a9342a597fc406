"""Ganeti's `hail`: the iallocator plugin."""
