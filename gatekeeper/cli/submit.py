"""`gatekeeper submit`."""

import re
from pathlib import Path
from typing import Annotated, Any, NoReturn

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
from gatekeeper.cli.following import report_started
from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    NO_VERDICT,
    PASSED,
    REJECTED,
    AsJson,
    ConfigFile,
    ExpectBaseline,
    LaneName,
    Now,
    Partial,
    Swap,
    Wait,
    given,
    out,
    print_json,
)
from gatekeeper.cli.variations import varied
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import Page, Plan, Run
from gatekeeper.reports import terminal
from gates.common.errors import InputError
from gates.policy import BUILT_IN, load_policy

PolicyName = Annotated[
    str | None,
    typer.Option("--policy", "-p", help=f"A file, or one of: {', '.join(sorted(BUILT_IN))}."),
]


def policy_fields(name: str | None) -> dict[str, Any]:
    """Returns the request's fields for a policy.

    A file is read here and sent whole, since the controller may be on another machine.
    """
    if name is None or name in BUILT_IN:
        return {"policy": name}
    policy = load_policy(name, Path())
    return {"policy": policy.model_dump(mode="json"), "policy_name": Path(name).name}


def submit(
    sources: Sources = None,
    name: str | None = None,
    image: str | None = None,
    args: Arguments = "",
    remove: Removed = None,
    env: Environment = None,
    expect_log: Annotated[
        list[str] | None, typer.Option(help="Text that its log must have.")
    ] = None,
    system_prompt: Annotated[
        str | None, typer.Option(help="To try a mitigation. It cannot be promoted with one.")
    ] = None,
    hook: Annotated[
        str | None, typer.Option(help="One of the lane's hooks, to guard tool calls in the packs.")
    ] = None,
    service: Service = None,
    env_file: EnvFile = None,
    variables: Variables = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="A candidate for each value of a flag, a flag.key or a Compose VARIABLE.",
        ),
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Try them in one outage.")] = False,
    rank_by: Annotated[
        str | None, typer.Option(metavar="MEASURE", help="Or a timed gate. The first, by default.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Go on after a gate fails.")] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="20m", help="Leave the trial up after its gates.")
    ] = None,
    policy: PolicyName = None,
    lane: LaneName = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan and its outage.")
    ] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Repeating the command starts no new run.")
    ] = None,
    wait: Wait = False,
    now: Now = False,
    swap: Swap = False,
    partial: Partial = False,
    skip_auto_promotion: Annotated[
        bool, typer.Option("--skip-auto-promotion", help="A pass waits for `approve`.")
    ] = False,
    expect_baseline: ExpectBaseline = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Try candidates, one after another. Without a spare, each takes the lane offline."""
    if idempotency_key and not re.fullmatch(r"[!-~]{1,255}", idempotency_key):
        raise InputError("--idempotency-key is one word of up to 255 ASCII characters.")
    options = CandidateOptions(
        name=name,
        image=image,
        args=args,
        remove=remove,
        env=env,
        expect_log=expect_log,
        system_prompt=system_prompt,
        hook=hook,
        service=service,
        env_file=env_file,
        variables=variables,
        serving=lambda: serving_recipe(config, lane),
    )
    candidates = varied(options, sources, vary) if vary else options.candidates(sources)
    batch: dict[str, Any] = {
        "candidates": [each.model_dump(mode="json") for each in candidates],
        "now": now,
    }
    batch |= policy_fields(policy)
    batch |= given(swap=swap, all=everything, keep=keep, partial=partial)
    batch |= given(expect_baseline=expect_baseline, skip_auto_promotion=skip_auto_promotion)
    if vary or together or rank_by:
        batch["tuning"] = {"together": together, "rank_by": rank_by}
    api = Api.connect(config)
    if dry_run:
        _show_plans(
            Page[Plan](**api.post("lanes", api.choose_lane(lane), "plans", body=batch)), as_json
        )
    headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    path = ("lanes", api.choose_lane(lane), "batches")
    queued = Page[Run].model_validate(api.request("POST", *path, json=batch, headers=headers))
    report_started(api, queued.items, wait, as_json, config)


def serving_recipe(config: Path, lane: str | None) -> Recipe | None:
    api = Api.connect(config)
    baseline = LaneView(**api.get("lanes", api.choose_lane(lane))).baseline
    return baseline.recipe if baseline else None


def _show_plans(page: Page[Plan], as_json: bool) -> NoReturn:
    if as_json:
        print_json(page.items[0] if len(page.items) == 1 else page)
    else:
        out.print(*map(terminal.plan_report, page.items))
    raise typer.Exit(max(map(_exit_code, page.items)))


def _exit_code(plan: Plan) -> int:
    if plan.hopeless:
        return REJECTED
    return PASSED if plan.outage.fits else NO_VERDICT
