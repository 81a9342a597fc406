"""What every command shares: settings, the cluster loader, tables, pages, charts, files and warnings."""
