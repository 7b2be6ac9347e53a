"""Writes the files for a lane that is already running."""

import getpass
import json
import os
import re
import shlex
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.common.disk import shipped
from gatekeeper.config.values import local_url
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.setup.asking import Impression, first_impression
from gatekeeper.setup.patch.yaml_text import CannotEdit, YamlText
from gatekeeper.setup.survey import Survey
from gates.client.endpoint import Endpoint, EndpointError
from gates.common.errors import InputError
from gates.common.progress import Progress
from gates.target import Target

LANE = "agents"
FIRST_UNPRIVILEGED_PORT = 1024

_POLICY_FILE = "policy.yaml"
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
    watch: 6h   # roll a promotion back if it crashes, hangs, fails or slows down that soon
    schedules: {{daily: {{cron: "30 4 * * *"}}}}   # a light check of what serves, with no outage
    allow_mounts: {folders}   # a candidate may mount what is in these, or what the baseline has
    client_settings: {{}}   # what your clients send, such as temperature; probes send the same
    # routed_url: http://127.0.0.1:4000   # your gateway, to verify the lane through it too
"""
_POLICY = """\
# The gates that a candidate must pass, cheap ones first. docs/gates.md has their settings.
gates:
  - gate: fit   # a candidate needs at least the context of whatever serves
  - gate: exact_text
  - gate: duplicate_calls
  - gate: drift
  - gate: compatibility
  - gate: tool_calls
  - gate: capabilities
  - gate: session
  - gate: decode
    min_ratio: 0.90
    tokens: {tokens}
{extra_gates}  - gate: repeated_turns
  - gate: safety
  - gate: decay
"""


@dataclass
class Adoption:
    files: dict[Path, str]
    advice: list[str]
    engine_url: str
    router: str
    restart: str | None = None  # announces the one that `keep_port` takes


def files_of(config: Path) -> list[Path]:
    return [config, config.with_name(_POLICY_FILE), *_units(config)]


def keep_settings(adoption: Adoption, config: Path, lane: str) -> None:
    """Leaves the files that exist as they are, but for the two addresses of that lane."""
    file, place = YamlText(config.read_bytes().decode()), ("lanes", lane)
    try:
        file = file.set((*place, "engine_url"), adoption.engine_url)
        if file.get(*place, "router"):
            file = file.set((*place, "router", "listen"), adoption.router)
        else:
            file = file.set((*place, "router"), {"listen": adoption.router})
    except CannotEdit:
        raise InputError(f"{config}: lanes.{lane} cannot be edited. Move the file away.") from None
    missing = {path: text for path, text in adoption.files.items() if not path.exists()}
    adoption.files = {config: file.text, **missing}


async def adopt(
    found: Survey, config: Path, docker_host: str | None, keep_port: bool, progress: Progress
) -> Adoption:
    if not found.published:
        raise InputError(
            f"{found.name} publishes no fixed port, so it cannot be probed from here. "
            f"Start it with: -p 127.0.0.1:8010:{found.recipe.args.port}"
        )
    address, port = found.published
    if keep_port:
        _require_one_address(found, port)
    engine_url = local_url(_joined(address, port))
    policy, impression = await _look(found, engine_url, progress)
    advice = [
        f"It has a fault today: {fault}. A candidate is excused where it has the same."
        for fault in impression.faults
    ]
    if obstacle := impression.obstacle:
        advice.append(f"{found.name}: {obstacle.cause}. {obstacle.fix}")
        if keep_port:
            raise InputError(f"{advice[-1]} Nothing has changed.")
    if keep_port:
        router, restart = _joined(address, port), _announcement(found)
        engine_url = local_url(f"127.0.0.1:{_first_free('127.0.0.1', 8010, port)}")
        advice += _who_must_still_move(found, router)
    else:
        router, restart = _joined(address, _first_free(address, 8000, port)), None
        advice += _how_to_connect(found, router, engine_url)
    runtime = f"kind: docker, container: {json.dumps(found.name)}"
    if docker_host:
        runtime += f", host: {json.dumps(docker_host)}"
    folders = ["."]
    if (project := Project.of(found.recipe)) and project.folder != config.absolute().parent:
        folders.append(str(project.folder))
    text = _CONFIG.format(
        api_port=_first_free("127.0.0.1", 8480, port),
        lane=LANE,
        runtime=f"{{{runtime}}}",
        engine_url=engine_url,
        router=router,
        folders=json.dumps(folders),
    )
    files = {config: text, config.with_name(_POLICY_FILE): policy, **_units(config)}
    return Adoption(files, advice, engine_url, router, restart)


async def _look(found: Survey, url: str, progress: Progress) -> tuple[str, Impression]:
    """Returns a policy that suits the engine, and what it is like."""
    async with Endpoint(url, found.recipe.api_key) as engine:
        try:
            served = (await engine.models())[0]
        except EndpointError as error:
            raise InputError(f"{found.name}: {error}. Wait until it has started.") from None
        speculates = (await engine.metrics()).speculates
        target = Target(engine, served.name, served.context, progress=progress)
        impression = await first_impression(target, f"`docker logs {found.name}`")
        speculates = speculates or (await engine.metrics()).speculates
    return policy_text(served.context, speculates), impression


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _require_one_address(found: Survey, port: int) -> None:
    """Refuses a port that the router could not take over whole."""
    hosts = found.hosts_on(port)
    if len(hosts - {"::"}) > 1:
        raise InputError(
            f"{found.name} has the port {port} on {' and '.join(sorted(hosts))}, and a router "
            "listens on one address. Leave out --keep-port, or publish it on one."
        )
    if port < FIRST_UNPRIVILEGED_PORT and os.geteuid():
        raise InputError(f"Only root may listen on the port {port}. Leave out --keep-port.")


def _announcement(found: Survey) -> str:
    return (
        f"This restarts {found.name} once, in a new container, so that the router can have its "
        "port. Requests are refused while it stops, and held while it starts. The old container "
        "is removed once the new one is verified, and otherwise started again. If this command "
        "is killed, `gatekeeper serve` finishes the move."
    )


def _who_must_still_move(found: Survey, router: str) -> list[str]:
    advice = [
        "After a reboot only the router answers on that port, so enable the units in systemd/."
    ]
    if not router.startswith("127."):
        advice.append(
            "The router listens on that one address, with no IPv6 beside it, and behind the "
            "host's firewall, which Docker's ports may pass. "
            f"If other machines use the lane, allow the port {router.rpartition(':')[2]}."
        )
    if who := found.bypassers(with_port=False):
        address = f"http://{found.bridge or 'THIS-MACHINE'}:{router.rpartition(':')[2]}/v1"
        advice.append(
            f"{', '.join(who)} names the engine's container, and so still goes past the router. "
            f"Point it at {address}, and have router.listen include that address."
        )
    return advice


def policy_text(context: int | None, speculates: bool) -> str:
    extra_gates = []
    if speculates:
        extra_gates.append("speculation")
    if context and context >= 16384:
        extra_gates.append("prefill")
    return _POLICY.format(
        tokens=min(256, (context or 4096) // 16),
        extra_gates="".join(f"  - gate: {name}\n" for name in extra_gates),
    )


def _how_to_connect(found: Survey, router: str, engine_url: str) -> list[str]:
    advice = [
        f"Point clients at {local_url(router)}/v1 instead of {engine_url}/v1, with the same key "
        "and model name. One that keeps the old address is cut off during a run. To leave them "
        "as they are, use `gatekeeper init --force --keep-port` instead."
    ]
    if found.has_container_clients():
        who, port = ", ".join(found.bypassers()) or "a gateway", router.rpartition(":")[2]
        address = f"{found.bridge or 'THIS-MACHINE'}:{port}"
        advice.append(f"In a container ({who}) use http://{address}/v1, as LiteLLM's api_base.")
        if router.startswith("127."):
            advice[-1] += (
                f" The router is on loopback, as the engine is, so first set router.listen to "
                f"{address}. That opens the lane to every container on this machine."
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
