"""N+1: whether a node group could lose any one node."""
