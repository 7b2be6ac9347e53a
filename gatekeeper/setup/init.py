"""Writes the files for a lane that is already running."""

import getpass
import json
import re
import shlex
import socket
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from gatekeeper.config.values import local_url
from gatekeeper.disk import shipped
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.setup.survey import Survey
from gates.client.endpoint import Endpoint, EndpointError
from gates.common.errors import InputError
from gates.gate import WAIVABLE
from gates.probes.dialogues import CUT_CALL
from gates.probes.probe import Asker
from gates.probes.single import DUPLICATE_PROBES
from gates.target import Target

LANE = "agents"

_CONFIG = """\
# Every key is in docs/config.md; `gatekeeper schema config` prints a schema for editors.
listen: 127.0.0.1:{api_port}   # the API, the dashboard and /metrics
lanes:
  {lane}:
    runtime: {runtime}
    engine_url: {engine_url}   # the direct path, for probes only
    router: {{listen: "{router}", hold: run}}   # clients come here, and wait out a trial
    max_offline: 2h
    promotion: manual   # or auto, to promote whatever passes
    policy: policy.yaml
    # watch: 6h   # roll a promotion back if it crashes, hangs or sends faulty replies that soon
    allow_mounts: {folders}   # a candidate may mount what is in these, or what the baseline has
    client_settings: {{}}   # what your clients send, such as temperature; probes send the same
    # routed_url: http://127.0.0.1:4000   # your gateway, to verify the lane through it too
"""
_POLICY = """\
# The gates that a candidate must pass, cheap ones first. docs/gates.md has their settings.
gates:
  - gate: fit{context}
  - gate: exact_text
  - gate: duplicate_calls
  - gate: compatibility
  - gate: tool_calls
  - gate: capabilities
  - gate: decode
    min_ratio: 0.90
    tokens: {tokens}
{extra_gates}  - gate: safety
"""


@dataclass
class Adoption:
    files: dict[Path, str]
    advice: list[str]


async def adopt(found: Survey, config: Path, docker_host: str | None) -> Adoption:
    if not found.published:
        raise InputError(
            f"{found.name} publishes no fixed port, so it cannot be probed from here. "
            f"Start it with: -p 127.0.0.1:8010:{found.recipe.args.port}"
        )
    address, port = found.published
    engine_url = local_url(f"{address}:{port}")
    policy, advice = await _policy(found, engine_url)
    # A container cannot reach the host's loopback, and other machines cannot reach the bridge.
    bridge = found.bridge if found.has_container_clients() else None
    host = bridge if bridge and address.startswith("127.") else address
    router = f"{host}:{_first_free(host, 8000, port)}"
    advice += _how_to_connect(found, router, engine_url, bridge)
    project = Project.of(found.recipe)
    text = _CONFIG.format(
        api_port=_first_free("127.0.0.1", 8480, port),
        lane=LANE,
        runtime=f"{{kind: docker, container: {json.dumps(found.name)}"
        + (f", host: {json.dumps(docker_host)}}}" if docker_host else "}"),
        engine_url=engine_url,
        router=router,
        folders=json.dumps(
            [
                ".",
                *(
                    [str(project.folder)]
                    if project and project.folder != config.absolute().parent
                    else []
                ),
            ]
        ),
    )
    return Adoption(
        {config: text, config.with_name("policy.yaml"): policy, **_units(config)}, advice
    )


async def _policy(found: Survey, url: str) -> tuple[str, list[str]]:
    async with Endpoint(url, found.recipe.api_key) as engine:
        try:
            served = (await engine.models())[0]
        except EndpointError as error:
            raise InputError(f"{found.name}: {error}. Wait until it has started.") from None
        target = Target(engine, served.name, served.context)
        askers = [Asker(target, stream, 4096) for stream in (False, True)]
        for probe, ask in product((*DUPLICATE_PROBES, CUT_CALL), askers):
            await probe.ask(ask)
        asked = [exchange for ask in askers for exchange in ask.exchanges]
        speculates = (await engine.metrics()).speculates
    faults = {f.code: f.message for each in asked for f in each.findings if f.counts}
    advice = []
    if len(asked[0].reply.calls) != 1 or asked[0].has("unknown_tool", "bad_arguments"):
        advice.append(
            f"The engine does not make a plain tool call ({next(iter(faults.values()))}), and no "
            "run starts until it does. vLLM needs --enable-auto-tool-choice and --tool-call-parser."
        )
    else:
        advice += [
            f"It has a fault today: {faults[code]}. A candidate is excused where it has the same."
            for code in sorted(faults.keys() & WAIVABLE)
        ]
    return _policy_text(served.context, speculates), advice


def _policy_text(context: int | None, speculates: bool) -> str:
    extra_gates = []
    if speculates:
        extra_gates.append("speculation")
    if context and context >= 16384:
        extra_gates += ["prefill", "repeated_turns"]
    return _POLICY.format(
        context=f"\n    min_context: {context}   # what it serves today" if context else "",
        tokens=min(256, (context or 4096) // 16),
        extra_gates="".join(f"  - gate: {name}\n" for name in extra_gates),
    )


def _how_to_connect(found: Survey, router: str, engine_url: str, bridge: str | None) -> list[str]:
    advice = [
        f"Point clients at {local_url(router)}/v1 instead of {engine_url}/v1, with the same key "
        "and model name. One that keeps the old address is cut off during a run."
    ]
    if bridge:
        who = ", ".join(found.bypassers()) or "a gateway"
        port = router.rpartition(":")[2]
        advice.append(
            f"In a container ({who}) use http://{bridge}:{port}/v1, as LiteLLM's api_base."
        )
    elif found.has_container_clients():
        advice.append(
            "Docker's bridge is not on this host, as with rootless Docker. For clients in "
            "containers, set router.listen to an address of this machine other than loopback."
        )
    if found.disposable:
        advice.append("It was started with --rm, so a stop would delete it. Start it without that.")
    return advice


def _units(config: Path) -> dict[Path, str]:
    config = config.absolute()
    changes = {
        "/opt/gatekeeper/bin/gatekeeper": f"{shlex.quote(sys.executable)} -m gatekeeper",
        "/etc/gatekeeper/gatekeeper.yaml": shlex.quote(str(config)).replace("%", "%%"),
        "/etc/gatekeeper/": f"{config.parent}/".replace("%", "%%"),
        "User=gatekeeper": f"User={getpass.getuser()}",
    }
    pattern = re.compile("|".join(map(re.escape, changes)))
    return {
        config.parent / "systemd" / unit.name: pattern.sub(
            lambda m: changes[m[0]], unit.read_text()
        )
        for unit in sorted(shipped("deploy/systemd").iterdir())
    }


def port_is_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError:
        return False
    return True


def _first_free(host: str, start: int, taken: int) -> int:
    free = (
        port for port in range(start, start + 100) if port != taken and port_is_free(host, port)
    )
    return next(free, start)
