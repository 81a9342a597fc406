"""Placement sets, as in PBS: a request stays inside the smallest set of like-tagged nodes that can take it."""
