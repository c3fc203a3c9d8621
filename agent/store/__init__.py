"""What the agent keeps on the node's disk, for itself and its successors."""
