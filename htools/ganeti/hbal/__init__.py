"""Ganeti's `hbal`, with its flags and output."""
