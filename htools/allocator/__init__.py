"""From a request to its answer: the search for candidates, batches, moves, and the hooks of the features."""
