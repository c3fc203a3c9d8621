"""Keeps memory for online pods, faster than the watermarks could."""
