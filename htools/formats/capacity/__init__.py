"""Sizes, nodes and what-ifs, as a planner gives them."""
