"""Real vLLM, on the CPU, in a real container. scripts/install-vllm.sh provides its parts."""

import json
import os
from pathlib import Path

from tests.support.docker_engine import host_mounts

KEY = "key-of-the-lanes-clients"
MODEL = "/models/granite-4.0-350m"
SAMPLING = {"temperature": 0.6, "top_p": 0.95}
ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "2",
    "USER": "root",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_V2_MODEL_RUNNER": "0",  # the second runner cannot speculate on a CPU
    "TORCH_COMPILE_DISABLE": "1",
}
FAST_ON_A_CPU = [
    *("--distributed-executor-backend", "uni"),  # a second process would spin on one core
    *("--dtype", "float32"),
    *("--block-size", "32"),  # of the prefix cache; a CPU is slow to read the rest of a block
    "--enable-prefix-caching",
]


def rig():
    return Path(os.environ["VLLM_RIG"])


def start_vllm_lane(dockerd, site, policy, context=8192):
    dockerd.make_image("vllm:cpu", f"ENTRYPOINT {json.dumps([f'{rig()}/venv/bin/vllm', 'serve'])}")
    volumes = [*host_mounts(rig()), f"{rig()}/models:/models:ro"]
    dockerd.cli(
        *("run", "-d", "--name", "vllm", "--ipc", "host", "--restart", "unless-stopped"),
        *("-p", f"127.0.0.1:{site.engine_port}:8000"),
        *(f"--volume={volume}" for volume in volumes),
        *(f"--env={name}={value}" for name, value in ENVIRONMENT.items()),
        *("vllm:cpu", MODEL, "--served-model-name", "lane"),
        *("--max-model-len", context, "--enforce-eager", "--api-key", KEY),
        *FAST_ON_A_CPU,
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
    )
    site.start(
        serving=False,
        runtime={"kind": "docker", "container": "vllm", "host": dockerd.host},
        drain={"poll": "1s"},
        startup_timeout="10m",
        policy=policy,
        client_settings=SAMPLING,
    )
    site.await_state("serving", timeout=600)
    return site
