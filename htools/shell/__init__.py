"""What every command shares: flags, the cluster loader, tables, pages, files and warnings."""
