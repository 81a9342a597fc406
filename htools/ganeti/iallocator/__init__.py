"""Ganeti's iallocator protocol: the message in, the reply out."""
