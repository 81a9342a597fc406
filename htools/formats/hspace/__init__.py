"""The sizes that Ganeti's `hspace` takes, and the reports that it prints."""
