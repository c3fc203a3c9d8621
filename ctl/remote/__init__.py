"""Reaches the cluster and its agents from a workstation."""
