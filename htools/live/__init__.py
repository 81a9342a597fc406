"""Asking a running cluster: the master over LUXI or RAPI, and the monitoring daemons."""
