"""What the agent tells others over HTTP: health, metrics, load and status."""
