"""Where the rules and the placement sets, which tags call for, enter the allocator."""
