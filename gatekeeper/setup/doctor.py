"""Checks all that a lane's runs rely on. It stops and starts nothing."""

import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Iterator
from contextlib import closing

import httpx

from gatekeeper import app
from gatekeeper.config.file import Config
from gatekeeper.config.lane import FallbackConfig, LaneConfig
from gatekeeper.config.values import local_url
from gatekeeper.host.gpus import read_gpus
from gatekeeper.host.weights import gigabytes
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.router.fallback.server import versioned
from gatekeeper.runtimes.base import Instance, Runtime, RuntimeFailure, exit_reason
from gatekeeper.setup import outage_checks, start_checks
from gatekeeper.setup.diagnosis import Diagnosis, diagnose
from gatekeeper.setup.engine_checks import engine_checks
from gatekeeper.setup.init import port_is_free
from gatekeeper.setup.survey import Survey, survey
from gatekeeper.startup.locks import is_controlled
from gatekeeper.store.database import Database, StoreUnavailable
from gatekeeper.store.store import Store
from gates.client.endpoint import Endpoint, http_client
from gates.common.errors import InputError
from gates.common.progress import Progress
from gates.common.units import count
from gates.policy import load_policy
from gates.target import user


async def examine(config: Config, quick: bool, progress: Progress) -> list[Diagnosis]:
    redactor = Redactor()
    redactor.add(*config.secrets)
    found = [each async for each in _controller(config)]
    has_database = all(each.status == "passed" for each in found if each.check == "database")
    with closing(Database(config.database_url)) as database:
        store = Store(database) if has_database and not quick else None
        for name in config.lanes:
            async for each in _lane(config, name, redactor, store, progress):
                each.check = f"{name}: {each.check}" if len(config.lanes) > 1 else each.check
                found.append(each)
    for each in found:
        each.detail = redactor.text(each.detail)
    return found


async def _controller(config: Config) -> AsyncIterator[Diagnosis]:
    if any(lane.runtime.kind != "kubernetes" for lane in config.lanes.values()):
        yield _gpus()
    try:
        config.make_state_folder()
        with closing(Database(config.database_url)) as database:
            if is_controlled(config):  # by an older release, perhaps, which a migration would break
                await database.read(lambda connection: connection.exec_driver_sql("SELECT 1").all())
                yield Diagnosis("database", "passed", "answers, and the controller has it open")
            else:
                database.open()
                yield Diagnosis("database", "passed", "opens, and its schema is current")
    except (InputError, OSError, StoreUnavailable) as error:
        yield Diagnosis("database", "failed", str(error), "Check `database` and `state_dir`.")
    async with Endpoint(local_url(config.listen)) as api:
        running = (await api.post("/healthz")).status == 405
    yield _port("API port", config.listen, running, "listen")
    exposed = os.path.exists(config.state) and config.state.stat().st_mode & 0o077
    fix = f"chmod 700 {config.state}"
    yield diagnose(
        "state folder", not exposed, "private", "others can enter it, and it holds keys", fix
    )
    yield _start_at_boot()


def _start_at_boot() -> Diagnosis:
    check, units = "start at boot", ["systemctl", "is-enabled", "--quiet", "gatekeeper"]
    if shutil.which(units[0]) and not subprocess.run(units, capture_output=True).returncode:
        return Diagnosis(check, "passed", "gatekeeper.service is enabled")
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return Diagnosis(check, "passed", "the controller runs in a pod")
    if os.path.exists("/.dockerenv"):
        unknown = "this is a container, and whether it starts at boot cannot be seen from inside"
        fix = "It and the router's container need a restart policy. deploy/compose.yaml has one."
        return Diagnosis(check, "warning", unknown, fix)
    bad = "no gatekeeper.service is enabled, so after a reboot there is no router"
    fix = "Copy the units from `gatekeeper init` to /etc/systemd/system, and enable both."
    return Diagnosis(check, "warning", bad, fix)


def _gpus() -> Diagnosis:
    gpus = read_gpus()
    return diagnose(
        "GPU",
        gpus,
        ", ".join(
            gigabytes(gpu.total) if gpu.total else "one with no memory reading" for gpu in gpus
        ),
        "none can be read, so weights are not compared with memory and freeing is not waited for",
        "If there is one, install its driver, or give this container the `utility` capability.",
        warn=True,
    )


def _port(check: str, address: str, ours: object, key: str) -> Diagnosis:
    host, _, port = address.rpartition(":")
    good = f"{address} is {'ours' if ours else 'free'}"
    bad = f"{address} is taken, or is not this machine's"
    return diagnose(check, ours or port_is_free(host, int(port)), good, bad, f"Change `{key}`.")


async def _lane(
    config: Config, name: str, redactor: Redactor, store: Store | None, progress: Progress
) -> AsyncIterator[Diagnosis]:
    lane = config.lanes[name]
    async with app.build_router(config, name) as router:
        yield _router(lane, bool(await router.state()))
    yield _policy(config, lane)
    if lane.router.fallback:
        yield await _fallback(lane.router.fallback)
    pods: list[str] = []
    if lane.runtime.kind == "process":
        recipe = Recipe(command=lane.runtime.command, env=lane.runtime.env)
    elif lane.runtime.kind == "kubernetes":
        findings, instance = await _deployment(app.build_runtime(config, name))
        for each in findings:
            yield each
        if not instance:
            return
        recipe, pods = instance.recipe, list(instance.replicas.values())
    else:
        try:
            found = survey(lane.runtime.container, lane.runtime.host)
        except (RuntimeFailure, InputError) as error:
            check = "container" if isinstance(error, InputError) else "daemon"
            yield Diagnosis(check, "failed", *str(error).split(". ", 1))
            return
        recipe = found.recipe
        runtime = app.build_runtime(config, name)
        for each in (*_container(found, lane), *await start_checks.examine(runtime, recipe)):
            yield each
        for warning in await runtime.warnings(recipe):
            yield Diagnosis("Compose files", "warning", *warning.split(". ", 1))
    redactor.learn(recipe)
    for each in await engine_checks(config, name, store, progress):
        yield each
    if lane.spare:
        yield await outage_checks.spare(app.build_spare(config, name, lane.spare), lane)
    if pods:
        yield await _pod_network(pods)


def _router(lane: LaneConfig, answers: bool) -> Diagnosis:
    if not (address := lane.router.control):
        return _port("router port", lane.router.listen, answers, "router.listen")
    fix = "Start it, with the same GATEKEEPER_ROUTER_TOKEN as here."
    return diagnose(
        "router", answers, f"it answers at {address}", f"none answers at {address}", fix
    )


async def _fallback(fallback: FallbackConfig) -> Diagnosis:
    """Asks it for one token, since an outage is a bad time to learn that it refuses."""
    bearer = {"Authorization": f"Bearer {fallback.key}"} if fallback.key else {}
    try:
        async with http_client(versioned(fallback.url), bearer) as http:
            body = {"model": fallback.model, "messages": [user("Say OK.")], "max_tokens": 1}
            asking = http.post("chat/completions", json=body, timeout=fallback.timeout)
            answer = await (asking if fallback.model else http.get("models"))
        ok, said = answer.status_code == 200, f"answers HTTP {answer.status_code}"
    except httpx.HTTPError as error:
        ok, said = False, f"does not answer ({type(error).__name__})"
    fix = "Check its `url`, `key` and `model`."
    return diagnose("fallback", ok, f"{fallback.url} answers", f"{fallback.url} {said}", fix)


def _policy(config: Config, lane: LaneConfig) -> Diagnosis:
    try:
        gates = load_policy(lane.policy, config.folder).gates
    except InputError as error:
        return Diagnosis("policy", "failed", str(error), "Mend that line.")
    return Diagnosis("policy", "passed", ", ".join(gate.label for gate in gates))


async def _deployment(runtime: Runtime) -> tuple[list[Diagnosis], Instance | None]:
    """Checks the Deployment, and returns its instance too if it runs."""
    found, instance = [], None
    try:
        instance = next((each for each in await runtime.observe() if each.role == "lane"), None)
        instance = instance or await runtime.adopt()  # which says why there is none
        good = f"{instance.recipe.placement.name} runs {count(len(instance.replicas), 'pod')}"
        bad = f"its engine {exit_reason(instance, instance) if instance.replicas else 'has no pod'}"
        fix = "See `kubectl describe pods`, or run `gatekeeper recover`."
        found.append(diagnose("Deployment", instance.running, good, bad, fix))
        for warning in await runtime.warnings(instance.recipe):
            found.append(Diagnosis("Deployment", "warning", *warning.split(". ", 1)))
        await runtime.prepare(instance.recipe)  # of its own recipe, that is only a dry run
        found.append(
            Diagnosis("swap", "passed", "the cluster allows one, and nothing would fight it")
        )
    except RuntimeFailure as failure:
        check = "swap" if instance else "cluster"
        found.append(Diagnosis(check, "failed", *str(failure).rsplit(". ", 1)))
    return found, instance if instance and instance.running else None


async def _pod_network(urls: list[str]) -> Diagnosis:
    silent = []
    for url in urls:
        async with Endpoint(url) as pod:
            if not await pod.healthy():
                silent.append(url)
    fix = "Run the controller in the cluster, and let its NetworkPolicies admit it."
    bad = f"no answer from {', '.join(silent)}"
    return diagnose("pods", not silent, "each answers at its own address", bad, fix)


def _container(found: Survey, lane: LaneConfig) -> Iterator[Diagnosis]:
    yield Diagnosis("daemon", "passed", "Docker answers")
    if found.is_podman:
        untried = "it is Podman, where runs are untried, and pasta and slirp4netns do not work"
        yield Diagnosis("runtime", "warning", untried, "Use Docker, or try a run at a quiet time.")
    if not found.has_image:
        gone = "its image is gone, so it could be started again but not made again"
        yield Diagnosis(
            "image", "failed", gone, "Make the container again from an image that is here."
        )
    yield Diagnosis("container", "passed", f"{found.name} runs")
    policy = found.recipe.placement.restart.get("Name") or "no"
    yield diagnose(
        "engine at boot",
        policy in ("always", "unless-stopped"),
        f"its restart policy is {policy}",
        f"with the restart policy {policy} it stays down after a reboot or an engine crash",
        f"docker update --restart unless-stopped {found.name}",
        warn=True,
    )
    who, port = ", ".join(found.bypassers()), lane.router.listen.rpartition(":")[2]
    address = f"http://{found.bridge or 'THIS-MACHINE'}:{port}/v1"
    fix = f"Point it at {address}, and have the router listen on that address."
    yield diagnose(
        "clients", not who, "no container names the engine", f"{who} names the engine itself", fix
    )
    if found.published and not found.published[0].startswith("127."):
        bad = f"the engine listens on {found.published[0]}, so other machines can bypass the router"
        yield Diagnosis("engine port", "warning", bad, "Publish it on 127.0.0.1 only.")
