"""Pacemaker's cluster information base (CIB), as `cibadmin -Q` prints it."""
