"""Keeps memory for online pods under every policy, and acts within a fraction of a second."""
