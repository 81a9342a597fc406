"""Where the allocator and the features meet: a question goes in, its answer comes out."""
