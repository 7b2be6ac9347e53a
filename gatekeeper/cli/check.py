"""`gatekeeper check`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.endpoint_check import check_endpoint
from gatekeeper.cli.following import report_started
from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, LaneName, Now, Wait
from gatekeeper.cli.servers import Server
from gatekeeper.cli.submit import PolicyName, policy_fields
from gatekeeper.records.runs import Run
from gates.common.errors import InputError
from gates.policy import load_policy

_ENDPOINT, _LANE = "For a URL", "For a lane"


def check(
    url: Annotated[str | None, typer.Argument(help="Any OpenAI-compatible server.")] = None,
    policy: PolicyName = None,
    model: Annotated[
        str | None, typer.Option(help="Its first, by default.", rich_help_panel=_ENDPOINT)
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(help="Or set VLLM_API_KEY.", rich_help_panel=_ENDPOINT)
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A baseline to compare with.", rich_help_panel=_ENDPOINT),
    ] = None,
    against_model: Annotated[
        str | None, typer.Option(help="Its first, by default.", rich_help_panel=_ENDPOINT)
    ] = None,
    against_key: Annotated[
        str | None, typer.Option(help="The same, on the same host.", rich_help_panel=_ENDPOINT)
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=JSON", help="Such as temperature=0.6.", rich_help_panel=_ENDPOINT
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Go on after a fault.", rich_help_panel=_ENDPOINT)
    ] = False,
    sandbox: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="For sandboxed scenarios.", rich_help_panel=_ENDPOINT),
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Close it for timed gates.", rich_help_panel=_LANE)
    ] = False,
    lane: LaneName = None,
    wait: Wait = False,
    now: Now = False,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run gates on a URL, with no config or service; or, without one, on what a lane serves."""
    if (against_model or against_key) and not against:
        raise InputError("--against-model and --against-key need --against URL.")
    if url:
        if lane or drain:
            raise InputError("--lane and --drain are for a lane. Leave them out, or the URL.")
        server = Server(url, model, api_key or os.environ.get("VLLM_API_KEY"))
        baseline = None
        if against:
            key = against_key or server.key_for(against)
            baseline = Server(against, against_model, key, "--against-model", "--against-key")
        chosen = load_policy(policy or ("screen" if against else "smoke"), Path())
        checking = check_endpoint(server, baseline, chosen, setting, everything, sandbox, as_json)
        raise typer.Exit(asyncio.run(checking))
    if model or api_key or setting or everything or sandbox or against:
        flags = "--model, --api-key, --against, --set, --all and --sandbox"
        raise InputError(f"{flags} need a URL to check.")
    api, body = Api.connect(config), policy_fields(policy) | {"drain": drain, "now": now}
    run = Run(**api.post("lanes", api.choose_lane(lane), "checks", body=body))
    report_started(api, [run], wait, as_json, config)
