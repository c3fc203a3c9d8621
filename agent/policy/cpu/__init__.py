"""How batch work yields the CPU, how many cores it gets, and the least that it always has."""
