"""When batch pods have to go, which ones, and for how long the node stays tainted."""
