"""A cluster allocator for Ganeti."""
