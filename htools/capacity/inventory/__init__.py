"""Lists of nodes and instances, from spreadsheets or from records."""
