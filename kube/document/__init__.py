"""Reads the JSON or YAML that people write, within limits, and names the line of each mistake."""
