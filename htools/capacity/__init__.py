"""Capacity planning: what-ifs on a cluster, and how much the allocator would place."""
