"""A plan as a table, JSON, a script and a web page."""
