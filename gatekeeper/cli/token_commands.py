"""`gatekeeper token`."""

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, err, out, print_json
from gatekeeper.reports import terminal
from gatekeeper.web.tokens import Role

app = typer.Typer(help="Give and take away access.", no_args_is_help=True)


@app.command("list")
def list_(as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show the tokens' names and roles."""
    page = Api.connect(config).get("tokens")
    if as_json:
        print_json(page)
    else:
        rows = [[token["name"], token["role"]] for token in page["items"]]
        out.print(terminal.table("name", "role", rows=rows))


@app.command()
def add(name: str, role: Role = "viewer", config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Make a token and print it. An operator's can run code on the lane's machine."""
    print(Api.connect(config).post("tokens", body={"name": name, "role": role})["token"])
    err.print("Only its hash is kept, so it cannot be shown again.", style="dim")


@app.command()
def revoke(name: str, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """End a token, and the dashboard sessions that were opened with it."""
    Api.connect(config).request("DELETE", "tokens", name)
    out.print(terminal.text(f"Revoked {name}."))
