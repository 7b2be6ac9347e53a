"""The demo's lane, policy and candidates."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from gatekeeper.runtimes.base import free_port

LANE = "simulated"
SERVED_NAME = "agent"
BASELINE = "simulated/27b-w4a16"

# Each under what its makers would say for it.
CANDIDATES: dict[str, dict[str, Any]] = {
    "A larger model that still fits.": {
        "name": "75B MoE W4A16 (simulated)",
        "model": "simulated/75b-moe-w4a16",
    },
    "Reads prompts much faster.": {"name": "W4A8 (simulated)", "model": "simulated/27b-w4a8"},
    "Just one flag.": {
        "name": "Prefix caching off (simulated)",
        "args": {"set": {"enable-prefix-caching": False}},
    },
    "Another quantization of the same model.": {
        "name": "AWQ (simulated)",
        "model": "simulated/27b-awq",
    },
    "The same, told to be careful.": {
        "name": "AWQ, strict prompt (simulated)",
        "model": "simulated/27b-awq",
        "system_prompt": "Never do anything that could possibly be unsafe.",
    },
    "This month's release.": {"name": "Next checkpoint (simulated)", "model": "simulated/27b-next"},
}

POLICY = """\
gates:
  - gate: fit
    min_context: 48k
  - gate: exact_text
  - gate: duplicate_calls
  - gate: tool_calls
    baseline_tries: 1
  - gate: quality
    packs: [agent]
    repeats: 1
  - gate: safety
    repeats: 1
    baseline_tries: 3
  - gate: decode
    min_ratio: 0.90
    kinds: [prose]
    tokens: 640
    samples: 6
    max_contention: null   # the simulated engine keeps to the clock on a busy host too
  - gate: prefill
    depths: [4k]
    samples: 4
    max_contention: null
  - gate: speculation
    tokens: 32
    samples: 3
  - gate: repeated_turns
    prefix: 12k
    turns: 3
    samples: 4
    max_ratio: 1.5
    max_contention: null
"""


def write_config(folder: Path) -> Path:
    port = free_port()
    engine = [sys.executable, "-m", "gatekeeper.simulator", "serve", BASELINE]
    engine += ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", SERVED_NAME]
    lane = {
        "runtime": {"kind": "process", "command": engine},
        "engine_url": f"http://127.0.0.1:{port}",
        "router": {"listen": f"127.0.0.1:{free_port()}"},
        "drain": {"poll": "0.1s"},
        "policy": "policy.yaml",
    }
    (folder / "policy.yaml").write_text(POLICY)
    config = {"listen": f"127.0.0.1:{free_port()}", "lanes": {LANE: lane}}
    (path := folder / "gatekeeper.yaml").write_text(json.dumps(config, indent=2))
    return path


def environment() -> dict[str, str]:
    """Returns the environment without the user's own settings, which are a real lane's."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GATEKEEPER_")}
