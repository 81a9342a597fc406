"""The API's results as the commands show them: JSON, CSV, terminal tables and a web page."""
