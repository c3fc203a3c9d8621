"""Reads the JSON or YAML that people write, leniently, and names the line of each mistake."""
