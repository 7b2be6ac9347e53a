"""How long common clients, at their defaults, wait for a closed lane that has `hold: run`.

Each gets a real router that never opens. Its tries are the requests that the router has held.

AGENTS_RIG=... scripts/in-own-network.sh python -m benchmarks.patience [MINUTES]
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.router.conftest import Rig
from tests.scripted import agents

CLIENTS = [
    (agents.openai_python, "chat"),
    (agents.anthropic_python, "messages"),
    (agents.openai_node, "chat"),
    (agents.anthropic_node, "messages"),
    (agents.claude_code, "messages"),
    (agents.codex, "responses"),
    (agents.opencode, "chat"),
    (agents.pi, "chat"),
    (agents.qwen_code, "chat"),
]


async def wait_for(client, api: str, folder: Path, limit: float) -> None:
    rig = await Rig(folder / "router").start(hold="run", engine=False, sample=0)
    await rig.link.command(closed=True, outage={"holds": True})
    url, started = f"http://127.0.0.1:{rig.port}", time.monotonic()
    try:
        done = await asyncio.to_thread(agents.run_agent, client, api, folder, url, "m", "k", limit)
        said = (done.stderr + done.stdout).strip().splitlines()[-1][:100]
        ending = f"gave up after {(time.monotonic() - started) / 60:.1f} min ({said})"
    except subprocess.TimeoutExpired:
        ending = f"still waited after {limit / 60:.0f} min"
    finally:
        (tries,) = rig.metrics()("holds_total")
        await rig.close()
    print(f"{client.__name__}: {ending}, in {tries:.0f} tries", flush=True)


async def main(minutes: str = "40") -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * len(CLIENTS)))
    with tempfile.TemporaryDirectory() as folder:
        async with asyncio.TaskGroup() as group:
            for client, api in CLIENTS:
                own = Path(folder, client.__name__)
                group.create_task(wait_for(client, api, own, 60 * float(minutes)))
                await asyncio.sleep(3)  # their starts would starve each other


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
