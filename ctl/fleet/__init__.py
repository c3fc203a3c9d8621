"""`pumice fleet`: asks every agent for its summary, and shows the nodes that need attention."""
