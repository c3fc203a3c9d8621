"""How much of the node is for sale to batch pods."""
