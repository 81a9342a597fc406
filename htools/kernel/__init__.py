"""Limits, score and N+1, each written once over columns. The only code that uses numpy."""
