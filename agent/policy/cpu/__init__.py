"""Whether batch work makes services wait for a CPU, and how many cores it gives up for that."""
