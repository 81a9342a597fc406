"""Bytes to values, and values to words."""
