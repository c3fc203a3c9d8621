"""What each pod's cgroup files should hold."""
