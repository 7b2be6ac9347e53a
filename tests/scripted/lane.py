"""A user's own container, in which real vLLM serves the scripted model."""

import json
from contextlib import suppress

import httpx

from gatekeeper.common.disk import write_durably
from tests.scripted.model.folder import write_model
from tests.support import ROOT, until
from tests.support.docker_engine import host_mounts
from tests.support.site import GATEKEEPER
from tests.support.vllm import ENVIRONMENT, KEY, rig

IMAGE = "vllm:scripted"
VARIABLES = ENVIRONMENT | {
    "PYTHONPATH": ROOT,
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
}
# As in most public recipes, a script has the last word.
START = 'LATE=(--max-num-seqs 2); exec vllm serve "$@" "${LATE[@]}"'
FLAGS = f"""--served-model-name lane --api-key {KEY}
    --load-format dummy --dtype float32 --enforce-eager --distributed-executor-backend uni
    --worker-cls tests.scripted.model.worker.Worker
    --reasoning-parser qwen3 --enable-auto-tool-choice""".split()
QWEN3_CODER = ["--tool-call-parser", "qwen3_coder"]
HERMES = ["--tool-call-parser", "hermes", "--speculative-config"]
HERMES += [
    json.dumps(
        {
            "method": "ngram",
            "num_speculative_tokens": 3,
            "prompt_lookup_min": 1,
            "prompt_lookup_max": 3,
        }
    )
]


class ScriptedLane:
    def __init__(self, dockerd, site):
        self.dockerd, self.site = dockerd, site
        site.key, site.env["DOCKER_HOST"] = KEY, dockerd.host
        site.program = GATEKEEPER  # as a user starts it

    def model(self, name, **behaviour):
        """Writes a model, and returns its path in the container."""
        tokenizer = rig() / "models" / "SmolLM2-1.7B-Instruct" / "tokenizer.json"
        write_model(self.site.folder / "models" / name, tokenizer, **behaviour)
        return f"/models/{name}"

    def turn(self, name, **behaviour):
        """Changes how a model behaves, while it serves."""
        file = self.site.folder / "models" / name / "script.json"
        write_durably(file, json.dumps(json.loads(file.read_text()) | behaviour))

    @property
    def volumes(self):
        """The rig is writable, so that the first start leaves bytecode and caches for others."""
        return [*host_mounts(), f"{rig()}:{rig()}", f"{self.site.folder}/models:/models:ro"]

    @property
    def variables(self):
        variables = VARIABLES | {"VLLM_CACHE_ROOT": f"{rig()}/cache"}
        return [f"{name}={value}" for name, value in variables.items()]

    def make_image(self, name, script):
        entrypoint = json.dumps(["bash", "-c", script, "--"])
        path = f"ENV PATH={ROOT}/tests/scripted/model:{rig()}/venv/bin:/usr/bin"
        self.dockerd.make_image(name, f"ENTRYPOINT {entrypoint}", path)

    def run_engine(self, model, flags):
        if not self.dockerd.client.images.list(IMAGE):
            self.make_image(IMAGE, START)
        self.dockerd.cli(
            *("run", "-d", "--name", "vllm", "--ipc", "host", "--restart", "unless-stopped"),
            *("-p", f"127.0.0.1:{self.site.engine_port}:8000"),
            *(f"--volume={volume}" for volume in self.volumes),
            *(f"--env={variable}" for variable in self.variables),
            *(IMAGE, model, *FLAGS, *flags),
        )
        self.await_engine()

    def await_engine(self):
        until(self._is_healthy, "vLLM to start", timeout=600, pause=0.5)

    def _is_healthy(self):
        container = self.dockerd.client.containers.get("vllm")
        assert not container.attrs["RestartCount"], container.logs().decode()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.site.engine_url}/health", trust_env=False).is_success

    def init_and_serve(self, **settings):
        """Runs the README's first two commands, and returns what `init` printed."""
        done = self.site.cli("init")
        assert done.returncode == 0, done.stderr
        with self.site.file.open("a") as config:
            for name, value in ({"sandbox": {"enabled": False}} | settings).items():
                config.write(f"    {name}: {json.dumps(value)}\n")
        self.site.follow_init(KEY)
        self.site.launch().await_state("serving")
        return done.stdout

    def run(self, *command):
        """Runs a command that starts a run, and returns its exit code and the finished run."""
        done = self.site.cli(*command, "--wait", timeout=7200)
        print(
            f"$ gatekeeper {' '.join(map(str, command))} --wait", done.stderr, done.stdout, sep="\n"
        )
        return done.returncode, self.site.get("/runs")["items"][0]
