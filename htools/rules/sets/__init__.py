"""Placement sets, as in PBS: a request stays inside the smallest set of nodes that takes it."""
