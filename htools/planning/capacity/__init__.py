"""Capacity planning: what-ifs on a cluster, and what the allocator would then place."""
