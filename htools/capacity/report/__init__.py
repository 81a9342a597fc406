"""Capacity results as JSON, CSV, terminal text and a web page."""
