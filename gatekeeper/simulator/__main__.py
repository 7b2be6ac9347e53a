"""`python -m gatekeeper.simulator serve MODEL`, with vLLM's flags and some of its own."""

import argparse
import os
import socket
import sys
import time
from dataclasses import fields, replace
from datetime import UTC, datetime
from pathlib import Path

import uvicorn

from gatekeeper.simulator import faults
from gatekeeper.simulator.engine import Engine
from gatekeeper.simulator.profiles import DECODE_WITHOUT_PREFIX_CACHE, PROFILES, Profile
from gatekeeper.simulator.server import create_app

LOG_SECONDS = 0.1


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m gatekeeper.simulator", allow_abbrev=False)
    add = parser.add_argument
    add("command", choices=["serve"])
    add("checkpoint", nargs="?", help=f"any name; these have a profile: {', '.join(PROFILES)}")
    add("--model")
    add("--host", default="0.0.0.0")
    add("--port", type=int, default=8000)
    add("--served-model-name", nargs="+")
    add("--api-key", nargs="+", default=os.environ.get("VLLM_API_KEY", "").split())
    add("--max-model-len", dest="context", type=int)
    add("--enable-prefix-caching", action=argparse.BooleanOptionalAction, default=True)
    add("--enable-auto-tool-choice", action="store_true")
    add("--tool-call-parser")
    add("--max-num-seqs", type=int)
    add("--revision")
    add("--lora-modules", nargs="+", default=[])
    for ignored in ("--seed", "--nnodes", "-dp", "--load-format", "--speculative-config"):
        add(ignored)
    add("--chat-template")
    add("--kv-cache-dtype", default="auto")
    add("--cpu-offload-gb")
    add("--trust-remote-code", action="store_true")
    add("--tensor-parallel-size", "-tp", type=int)
    for name in ("decode", "prefill", "acceptance", "boot_seconds"):
        add(f"--sim-{name.replace('_', '-')}", dest=name, type=float)
    for name in ("tokens_per_chunk", "reasoning_tokens", "reasoning_spread"):
        add(f"--sim-{name.replace('_', '-')}", dest=name, type=int)
    add("--sim-fault", dest="faults", nargs="+", type=faults.check, help=faults.check.__doc__)
    add("--sim-fault-file", type=Path, help="more faults, read again at every request")
    add("--sim-compiled", type=Path, help="a start is cold, with half the KV, until it made this")
    return parser.parse_intermixed_args(argv)


def build(options: argparse.Namespace) -> Engine:
    checkpoint = options.model or options.checkpoint or "simulated/27b-w4a16"
    profile = PROFILES.get(checkpoint, Profile())
    if not options.enable_prefix_caching:
        profile = replace(profile, decode=profile.decode * DECODE_WITHOUT_PREFIX_CACHE)
    given = {field.name: getattr(options, field.name) for field in fields(Profile)}
    profile = replace(profile, **{key: value for key, value in given.items() if value is not None})
    names = options.served_model_name or [checkpoint]
    return Engine(
        checkpoint,
        names,
        profile,
        options.enable_prefix_caching,
        options.sim_fault_file,
        options.kv_cache_dtype,
        adapters=dict(each.partition("=")[::2] for each in options.lora_modules),
    )


def _log(text: str) -> None:
    print(f"INFO {datetime.now(UTC):%m-%d %H:%M:%S.%f} {text}", flush=True)


def _load(seconds: float, active: set[str]) -> None:
    """Takes the time that loading would, and logs meanwhile if a fault asks for that."""
    if "boot_verbose" in active:
        print("DEBUG (simulated) a tensor was loaded\n" * 20_000, flush=True)
    for step in range(round(seconds / LOG_SECONDS)):
        if "boot_progress" in active:
            _log(f"Loading shard {step}")
        if "boot_repeats" in active:
            _log("Waiting for the engine core")
        time.sleep(LOG_SECONDS)


def _compiles(cache: Path | None) -> bool:
    if not cache or cache.exists():
        return False
    _log("Compiling a graph for compile range (1, 2048) takes no time (simulated)")
    cache.touch()
    return True


def main() -> None:
    options = parse(sys.argv[1:])
    engine = build(options)
    _log(f"SIMULATED engine; no model is loaded. non-default args: {vars(options)}")
    at_boot = engine.faults({})
    left = engine.profile.boot_seconds - time.process_time()  # Python's own start is part of it
    _load(86400 if "boot_hang" in at_boot else left, at_boot)
    if "boot_exit" in at_boot:
        sys.exit("ValueError: (simulated) the estimated maximum model length is 40960.")
    if "boot_port_taken" in at_boot:
        with socket.create_server((options.host, options.port)), socket.socket() as own:
            own.bind((options.host, options.port))  # raises, as in vLLM
    kv_tokens = engine.profile.context * (1 if _compiles(options.sim_compiled) else 2)
    print(f"GPU KV cache size: {kv_tokens:,} tokens (simulated)", flush=True)
    app = create_app(engine, options.api_key)
    _log("Starting the simulated server. Application startup complete.")
    uvicorn.run(
        app,
        host=options.host,
        port=options.port,
        log_level="warning",
        loop="asyncio",  # uvloop's timers are too coarse to pace tokens
        timeout_graceful_shutdown=0,  # vLLM aborts its requests too
    )


if __name__ == "__main__":
    main()
