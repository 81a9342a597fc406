"""Ganeti's `hspace`: fill a cluster with instances of one size."""
