"""The node, its pods and the plan as plain data, and the names that Kubernetes knows them by."""
