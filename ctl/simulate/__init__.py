"""Replays recorded online use through the policies, with no cluster."""
