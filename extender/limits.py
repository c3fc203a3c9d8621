"""How much the extender takes from its callers, so that no request can exhaust its memory.

JSON can grow a hundredfold when it is decoded. So values are counted first, as well as bytes.
"""

MIB = 2**20

# One request.
MAX_REQUEST_BYTES = 64 * MIB
MAX_HEADERS, MAX_HEADER_BYTES = 32, 4096
MAX_NODES = 100_000
MAX_NODE_NAMES_BYTES = 8 * MIB
MAX_VICTIMS_BYTES = 16 * MIB
MAX_BIND_BYTES = 16 * 1024

# Its Pod.
MAX_POD_BYTES = 4 * MIB
MAX_POD_TOKENS = 250_000
MAX_CONTAINERS = 1000
MAX_ANNOTATIONS_BYTES = 256 * 1024  # As in the API server.
MAX_IDENTIFIER_LENGTH = 253

# All requests together, on all ports.
MAX_CONNECTIONS = 256
MAX_BUFFERED_BYTES = 80 * MIB
MAX_DECODED_REQUESTS = 4
