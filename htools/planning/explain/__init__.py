"""Why an answer is what it is: the steps of the allocator retraced, and what would turn a refusal round."""
