"""One canary's time offline against its floor: the engine's stops, boots and gate requests.

In Docker, stops and boots come from Docker's own record of the same run: from `kill` to `die`, and
from `start` to the engine's "listening" line. A process is started and stopped apart, five times.

python -m benchmarks.offline process
scripts/in-own-network.sh python -m benchmarks.offline docker|vllm
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from statistics import median

from gatekeeper.records.runs import Run
from gatekeeper.web.charts import timeline
from tests.support.docker_engine import IMAGE, DockerEngine, host_mounts
from tests.support.site import SIMULATOR, Site
from tests.support.vllm import ENVIRONMENT, KEY, SAMPLING, rig, start_vllm_lane

IDLE_POLL = 1  # seconds between the two idle polls, which are not counted
LISTENING = (b"Application startup complete", b"Starting the simulated server")
# Every kind of timing, small enough for a CPU, with limits that a recipe meets against itself.
POLICY = """
gates:
  - {gate: fit}
  - {gate: decode, samples: 3, min_ratio: 0.3, kinds: [prose], tokens: 48}
  - {gate: prefill, samples: 3, min_ratio: 0.3, depths: [256]}
  - {gate: repeated_turns, samples: 3, max_ratio: 3, prefix: 256, turns: 2}
  - {gate: concurrency, samples: 3, min_ratio: 0.3, levels: [2], tokens: 16}
"""


class Witness:
    """Notes when each engine is told to stop, dies, starts and listens."""

    def __init__(self, dockerd: DockerEngine) -> None:
        self._api, self._since = dockerd.client.api, {}
        self.stops, self.boots = [], []
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        for event in self._api.events(decode=True, filters={"type": "container"}):
            name, at = event["Actor"]["Attributes"]["name"], event["timeNano"] / 1e9
            if name.endswith("guard"):
                continue
            if event["Action"] == "kill":
                self._since.setdefault(name, at)
            elif event["Action"] == "die" and name in self._since:
                self.stops.append(at - self._since.pop(name))
            elif event["Action"] == "start":
                threading.Thread(target=self._await_boot, args=(name, at), daemon=True).start()

    def _await_boot(self, name: str, started: float) -> None:
        for line in self._api.logs(name, stream=True, timestamps=True, since=started):
            if any(phrase in line for phrase in LISTENING):
                self.boots.append(
                    datetime.fromisoformat(line.split()[0].decode()).timestamp() - started
                )
                return


def start_simulated_lane(dockerd: DockerEngine, site: Site, policy: str) -> None:
    dockerd.make_image(IMAGE, f"ENTRYPOINT {json.dumps(SIMULATOR)}")
    volumes = [f"--volume={mount}" for mount in host_mounts()]
    port = f"--publish=127.0.0.1:{site.engine_port}:8000"
    dockerd.cli(
        "run", "-d", "--name=vllm", port, *volumes, IMAGE, "simulated/m", "--sim-decode=200"
    )
    runtime = {"kind": "docker", "container": "vllm", "host": dockerd.host}
    site.start(runtime=runtime, policy=policy, drain={"poll": IDLE_POLL})


def vllms_own_decode_rate(site: Site) -> float:
    """Samples as the gate does, since `top_p` slows a CPU."""
    model = rig() / "models" / "granite-4.0-350m"
    flags = f"""--base-url {site.engine_url} --model lane --tokenizer {model} --dataset-name random
        --random-input-len 48 --random-output-len 48 --num-prompts 3 --max-concurrency 1
        --temperature {SAMPLING["temperature"]} --top-p {SAMPLING["top_p"]}
        --ignore-eos --save-result --result-filename bench.json"""
    command = [rig() / "venv/bin/vllm", "bench", "serve", *flags.split()]
    environment = os.environ | ENVIRONMENT | {"OPENAI_API_KEY": KEY}
    subprocess.run(command, cwd=site.folder, env=environment, check=True, stdout=sys.stderr)
    return 1000 / json.loads((site.folder / "bench.json").read_text())["mean_tpot_ms"]


def time_a_process(command: list[str]) -> tuple[float, float]:
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as engine:
        next(line for line in engine.stdout if LISTENING[1] in line)
        boot = time.monotonic() - started
        time.sleep(0.5)  # until it handles signals as it does in service
        started = time.monotonic()
        engine.terminate()
    return time.monotonic() - started, boot


def taken_while_closed(gate: str, baseline: list[dict]) -> list[dict]:
    """Leaves out the samples from before the drain, which cost no outage."""
    if gate == "fit":
        return baseline[1:]  # the long prompt
    return [sample for sample in baseline if sample["boot"] != baseline[0]["boot"]]


def report(site: Site, stops: list[float], boots: list[float]) -> None:
    """`stops` and `boots` may still be filling as the run goes."""
    run = site.canary({"name": "the same again"}, timeout=3000)
    requests, rates = 0, []
    for gate in run["gates"]:
        sides = site.get(f"/runs/{run['id']}/samples/{gate['gate']}")
        offline = sides["candidate"] + taken_while_closed(gate["gate"], sides["baseline"])
        at_once = 2 if gate["gate"] == "concurrency" else 1  # its requests overlap
        requests += sum(sample["usage"]["seconds"] for sample in offline) / at_once
        rates += filter(None, (each.get("values", {}).get("prose decode") for each in offline))
        print(gate["summary"])
    floor, offline = sum(stops + boots) + requests, run["offline_seconds"] - IDLE_POLL
    print(f"{run['verdict']}: {run['reason']}")
    print(*(f"{span.phase} {span.seconds:.1f}" for span in timeline(Run(**run))), sep=", ")
    print("stops", *(f"{s:.1f}" for s in stops), "boots", *(f"{s:.1f}" for s in boots))
    print(f"requests {requests:.1f} s, floor {floor:.1f} s, offline {offline:.1f} s")
    print(f"ratio {offline / floor:.3f}, {offline - floor:.2f} s over")
    print("decode samples:", *(f"{rate:.2f}" for rate in rates), flush=True)
    if floor > offline:
        sys.exit("The floor counts work from outside the outage, so this ratio is wrong.")


def main(kind: str, site: Site) -> None:
    if kind == "process":
        command = site.settings["runtime"]["command"]
        stop, boot = map(median, zip(*(time_a_process(command) for _ in range(5)), strict=True))
        command += ["--sim-decode", "200"]
        (site.folder / "policy.yaml").write_text(POLICY)
        report(site.start(policy="policy.yaml", drain={"poll": IDLE_POLL}), [stop] * 2, [boot] * 2)
        return
    if not os.environ.get("TEST_OWN_NETWORK"):
        sys.exit("Run this through scripts/in-own-network.sh.")
    with closing(DockerEngine()) as dockerd:
        (site.folder / "policy.yaml").write_text(POLICY)
        (start_vllm_lane if kind == "vllm" else start_simulated_lane)(dockerd, site, "policy.yaml")
        witness = Witness(dockerd)
        report(site, witness.stops, witness.boots)
        if kind == "vllm":
            print(f"vllm bench serve: {vllms_own_decode_rate(site):.2f} tokens/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        main(sys.argv[1], site)
