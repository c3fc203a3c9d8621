"""Where things are in and around the VM."""

from pathlib import PurePosixPath

NODE_NAME = "vm"
GATEWAY = "10.78.0.1"
ADDRESS = "10.78.0.2"
COMMAND_PORT = 7700
POD_SUBNET = "10.89.0.0/24"
LINK_MBPS = 100  # low enough that the link is the limit, not an emulated CPU
CPUS = 2
ALL_CPUS = 8  # in sibling pairs; the others are offline until a test needs them
MEMORY_MIB = 4096
GUEST_CHECKOUT = PurePosixPath("/srv/pumice")
