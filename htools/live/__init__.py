"""Asking a running cluster: the master over LUXI, and the monitoring daemons."""
