"""`gatekeeper rehearse`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.candidates import (
    Arguments,
    CandidateOptions,
    EnvFile,
    Environment,
    Removed,
    Service,
    Sources,
    Variables,
)
from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    INCONCLUSIVE,
    PASSED,
    REJECTED,
    AsJson,
    ConfigFile,
    LaneName,
    err,
    out,
    print_json,
    read_config,
)
from gatekeeper.cli.submit import PolicyName, policy_fields, serving_recipe
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import RehearsalReport
from gatekeeper.reports import terminal
from gates.common.errors import InputError
from gates.policy import load_policy


def rehearse(
    sources: Sources = None,
    image: str | None = None,
    args: Arguments = "",
    remove: Removed = None,
    env: Environment = None,
    service: Service = None,
    env_file: EnvFile = None,
    variables: Variables = None,
    policy: PolicyName = None,
    lane: LaneName = None,
    remote: Annotated[
        bool, typer.Option("--remote", help="Have the controller do it. This then needs no Docker.")
    ] = False,
    log: Annotated[bool, typer.Option("--log", help="Print vLLM's log too.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Try a candidate's flags, template and parsers in its own vLLM, with no GPU and no weights.

    It needs no service, and no config for a whole recipe. Exits 3 if it could not be rehearsed.
    """
    from gatekeeper.setup.rehearse import baseline_of, rehearse_alone, rehearse_on_lane

    on_lane = lane or config != DEFAULT_CONFIG or config.exists()

    def serving() -> Recipe | None:
        if remote:
            return serving_recipe(config, lane)
        return asyncio.run(baseline_of(read_config(config), lane)) if on_lane else None

    options = CandidateOptions(
        image=image,
        args=args,
        remove=remove,
        env=env,
        service=service,
        env_file=env_file,
        variables=variables,
        serving=serving,
    )
    candidate, *others = options.candidates(sources)
    if others:
        raise InputError("That is several candidates. Rehearse one at a time.")
    rules = load_policy(policy, Path()) if policy else None
    if remote:
        api, body = Api.connect(config), {"candidate": candidate.model_dump(mode="json")}
        path = ("lanes", api.choose_lane(lane), "rehearsals")
        report = RehearsalReport(**api.post(*path, body=body | policy_fields(policy)))
    elif on_lane:
        report = asyncio.run(rehearse_on_lane(read_config(config), lane, candidate, rules, _tell))
    else:
        report = asyncio.run(rehearse_alone(candidate, rules, _tell))
    if as_json:
        print_json(report)
    else:
        if log:
            out.print(terminal.text(report.log, "dim"), soft_wrap=True)
        out.print(
            *terminal.section("as vLLM parsed them", "baseline", "candidate", rows=report.changes),
            *terminal.findings_report([report.result]),
        )
        out.print(terminal.rehearsal_line(report.result), soft_wrap=True)
    raise typer.Exit({"passed": PASSED, "failed": REJECTED}.get(report.result.status, INCONCLUSIVE))


def _tell(text: str) -> None:
    err.print(terminal.text(text, "dim"))
