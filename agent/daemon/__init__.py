"""The agent's process, its clock, and the one tick."""
