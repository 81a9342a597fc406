"""Capacity questions as people put them, and the answers as they read them."""
