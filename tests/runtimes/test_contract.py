"""What every runtime must do."""

import asyncio
from urllib.parse import urlsplit

import pytest

from gatekeeper import app
from gatekeeper.config.file import load_config
from gates.client.endpoint import Endpoint, EndpointError
from tests.support.site import BASELINE

TIERS = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("docker", "kubernetes")]


@pytest.fixture(params=["process", *TIERS])
def user_site(request, site):
    """With the engine that its user started."""
    if request.param == "docker":
        request.getfixturevalue("docker_site").run_engine()
    elif request.param == "kubernetes":
        namespace = request.getfixturevalue("namespace")
        namespace.give_to_site()
        namespace.run_engine()
        namespace.await_engine()
    site.write()
    return site


@pytest.fixture
async def runtime(user_site):
    runtime = app.build_runtime(load_config(user_site.file), "agents")
    yield runtime
    for instance in await runtime.observe():
        await runtime.discard(instance.id)


async def checkpoint_at(url):
    async with asyncio.timeout(60), Endpoint(url) as endpoint:
        while True:
            try:
                return (await endpoint.models())[0].checkpoint
            except EndpointError:
                await asyncio.sleep(0.05)


async def states(runtime):
    return {each.id: (each.role, each.running) for each in await runtime.observe()}


async def another(runtime, baseline):
    args = baseline.recipe.args
    args.set_model("simulated/other")
    return await runtime.prepare(baseline.recipe.with_args(args))


async def test_a_trial_runs_apart_while_the_baseline_is_parked(runtime):
    baseline = await runtime.adopt()
    assert await checkpoint_at(baseline.url) == BASELINE
    for _ in range(2):
        await runtime.park(baseline.id)

    trial = await runtime.launch(await another(runtime, baseline), "run1")

    assert trial.url != baseline.url and trial.made_by == "run1"
    assert await checkpoint_at(trial.url) == "simulated/other"
    assert await states(runtime) == {baseline.id: ("lane", False), trial.id: ("trial", True)}
    assert "SIMULATED engine" in await runtime.logs(trial.id)
    for _ in range(2):
        await runtime.discard(trial.id)
    first, second = [await runtime.resume(baseline.id, baseline.recipe) for _ in range(2)]
    assert baseline.boot < first.boot == second.boot
    assert await states(runtime) == {baseline.id: ("lane", True)}
    assert await checkpoint_at(baseline.url) == BASELINE


@pytest.mark.parametrize("user_site", TIERS[:1], indirect=True)
async def test_a_trials_port_is_none_that_dockers_dns_may_take_in_its_container(runtime, dockerd):
    trial = await runtime.launch((await runtime.adopt()).recipe, "run1")

    ask = ["cat", "/proc/sys/net/ipv4/ip_local_port_range"]
    handed_out = dockerd.client.containers.get(trial.id).exec_run(ask).output
    lowest, highest = map(int, handed_out.split())
    assert not lowest <= urlsplit(trial.url).port <= highest
    assert await checkpoint_at(trial.url) == BASELINE


async def test_an_installed_engine_takes_the_place_and_can_give_it_back(runtime):
    baseline = await runtime.adopt()
    recipe = await another(runtime, baseline)
    for _ in range(2):
        await runtime.retire(baseline.id)

    new = await runtime.install(recipe, "run1")

    assert new.recipe.sha256 == recipe.sha256
    assert await checkpoint_at(baseline.url) == "simulated/other"
    assert await states(runtime) == {baseline.id: ("retired", False), new.id: ("lane", True)}
    await runtime.retire(new.id)
    assert (await runtime.resume(baseline.id, baseline.recipe)).recipe == baseline.recipe
    assert await checkpoint_at(baseline.url) == BASELINE


async def test_a_death_is_told_from_a_stop(runtime):
    baseline = await runtime.adopt()
    args = baseline.recipe.args
    args.set("--sim-fault", ["boot_exit"])
    dying = await runtime.launch(baseline.recipe.with_args(args), "run1")
    stopped = await runtime.launch(baseline.recipe, "run2")
    await checkpoint_at(stopped.url)
    await runtime.park(stopped.id)
    async with asyncio.timeout(60):
        while (await states(runtime))[dying.id][1]:
            await asyncio.sleep(0.05)

    now = {each.id: each for each in await runtime.observe()}

    assert (now[dying.id].exit_code, now[dying.id].stopped_by_request) == (1, False)
    if baseline.recipe.on_cluster:  # a pod cannot be stopped and kept
        assert stopped.id not in now
    else:
        assert now[stopped.id].stopped_by_request
