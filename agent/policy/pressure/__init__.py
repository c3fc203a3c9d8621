"""Evicts when use stays over a policy's threshold, and keeps batch work away afterwards."""
