"""Replicated VMs on a Ganeti cluster, planned by the clone scheduler."""
