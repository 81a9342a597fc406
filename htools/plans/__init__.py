"""Sequences of moves: one search, and the goals that it serves."""
