"""Exact packing: a solver proposes where instances go, and the allocator accepts or refuses each place."""
