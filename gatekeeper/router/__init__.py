"""The proxy in front of a lane. It is a process of its own, so traffic outlives the controller."""

PROBE_HEADER = "X-Gatekeeper-Probe"
SOURCE_HEADER = "X-Gatekeeper-Source"  # on what the engine did not answer itself

# Files in the router's folder, through which the controller finds it.
TOKEN_FILE = "token"
ADDRESS_FILE = "control-address"
STATE_FILE = "state.json"
MEMORY_FILE = "memory.json"
CAPTURE_FOLDER = "capture"
FLAGGED_FOLDER = "flagged"
LOG_FILE = "log"
TOKEN_VARIABLE = "GATEKEEPER_ROUTER_TOKEN"  # in place of the file, where no folder is shared


# Exit codes. The second is only for one that was started in the background.
CANNOT_START = 2
ALREADY_RUNNING = 3
