"""`pumice why`: what holds a pod or a node now, and what the agents have kept about it."""
