"""Ganeti's `hspace`: fill a cluster with instances of one size, or of shrinking sizes, by its rules."""
