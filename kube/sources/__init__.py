"""Bounded HTTP requests to sources of metrics. It loads aiohttp, so the daemon stays clear."""
