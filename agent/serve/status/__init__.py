"""Builds the report that `/status` answers with, from the last tick."""
