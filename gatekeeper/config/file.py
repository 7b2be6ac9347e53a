"""gatekeeper.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from gatekeeper.common.disk import private_folder, state_folder
from gatekeeper.config.lane import LaneConfig
from gatekeeper.config.values import (
    Address,
    Name,
    Secret,
    local_url,
    server_url,
    web_url,
)
from gates.common.documents import Strict, load
from gates.common.errors import InputError, suggest
from gates.common.files import located
from gates.common.units import Timeout

STATE = ".gatekeeper"


class Webhook(Strict):
    url: Annotated[Secret, AfterValidator(web_url)]
    format: Literal["json", "slack"] = "json"
    secret: Secret | None = None
    events: list[Literal["verdict", "degraded", "incident"]] = ["verdict", "degraded", "incident"]


class Config(Strict):
    listen: Address = "127.0.0.1:8480"
    state_dir: Path = Path(STATE)
    database: Secret | None = None
    keep_evidence: Timeout | None = None
    public_url: Annotated[str, AfterValidator(server_url)] | None = None
    hosts: list[str] = []
    webhooks: list[Webhook] = []
    lanes: dict[Name, LaneConfig] = Field(min_length=1)

    _path: Path = PrivateAttr(Path("gatekeeper.yaml"))

    @model_validator(mode="after")
    def _refuse_sharing(self) -> Self:
        claims = {f"the address {self.listen}": "listen"}
        for name, lane in self.lanes.items():
            for claim in (f"the address {lane.router.listen}", f"the engine {lane.engine_url}"):
                if (owner := claims.setdefault(claim, f"lanes.{name}")) != f"lanes.{name}":
                    raise ValueError(f"{owner} and lanes.{name} both use {claim}. Change one.")
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def folder(self) -> Path:
        return self._path.absolute().parent

    @property
    def state(self) -> Path:
        return located(self.folder, self.state_dir)

    def make_state_folder(self) -> Path:
        holds_config = self.folder.resolve().is_relative_to(self.state.resolve())
        return private_folder(self.state) if holds_config else state_folder(self.state)

    @property
    def dashboard_url(self) -> str:
        return self.public_url or local_url(self.listen)

    @property
    def secrets(self) -> list[str | None]:
        hooks = [value for hook in self.webhooks for value in (hook.url, hook.secret)]
        keys = [key for lane in self.lanes.values() for key in (lane.engine_key, lane.routed_key)]
        keys += [lane.router.fallback.key for lane in self.lanes.values() if lane.router.fallback]
        database = urlsplit(self.database or "")
        passwords = [database.password or "", *parse_qs(database.query).get("password", [])]
        return [*passwords, *map(unquote, passwords), *hooks, *keys]

    @property
    def database_url(self) -> str:
        url = self.database or f"sqlite:///{self.state / 'gatekeeper.db'}"
        relative = re.fullmatch(r"sqlite:///([^/].*)", url)
        return f"sqlite:///{self.folder / relative[1]}" if relative else url

    @property
    def token_file(self) -> Path:
        return self.state / "token"

    def lane_folder(self, name: str) -> Path:
        return self.state / "lanes" / name


def load_config(path: Path, secrets: bool = False) -> Config:
    config = load(path, Config, secrets=secrets)
    config._path = path
    return config


def choose_lane(wanted: str | None, names: list[str]) -> str:
    if wanted is None and len(names) > 1:
        raise InputError(f"There are several lanes ({', '.join(names)}). Name one with --lane.")
    if wanted is not None and wanted not in names:
        raise InputError(f"There is no lane '{wanted}'. {suggest(wanted, names)}")
    return wanted or names[0]
