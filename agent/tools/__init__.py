"""What operators run: the command line, and the commands behind it."""
