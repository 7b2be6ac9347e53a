"""One lane's part of the config."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from gatekeeper.config.cron import Schedule, Window
from gatekeeper.config.values import (
    Address,
    Name,
    Secret,
    check_client_settings,
    fallback_url,
    header_value,
    local_url,
    one_spelling,
    server_url,
    web_url,
)
from gatekeeper.recipes.values import Reference, Text, Variable, Words
from gates.common.documents import Strict
from gates.common.errors import suggest
from gates.common.units import Seconds, Share, Timeout
from gates.results import PROTOCOL_FAULTS
from gates.sandbox import DEFAULT_IMAGE

USUAL_HOLD = 60.0
DECLINES = ("slow", "cache_misses", "low_acceptance")  # the incidents that the watch undoes


class DockerConfig(Strict):
    kind: Literal["docker"]
    container: Name
    host: str | None = None  # DOCKER_HOST, or the default socket, when not set
    stop_timeout: Seconds = 30.0


class ProcessConfig(Strict):
    kind: Literal["process"]
    command: Words = Field(min_length=1)
    env: dict[Variable, Text] = {}
    stop_timeout: Seconds = 30.0


class FallbackConfig(Strict):
    url: Annotated[str, AfterValidator(fallback_url)]
    key: Annotated[Secret, AfterValidator(header_value)] | None = None
    model: str | None = Field(None, min_length=1, max_length=500)
    timeout: Timeout = 120.0


class KubernetesConfig(Strict):
    kind: Literal["kubernetes"]
    deployment: Name
    namespace: Name | None = None  # the controller's own, or the context's, when not set
    container: Name | None = None  # the pod's first, when not set
    kubeconfig: str | None = None  # the pod's service account, or as for kubectl, when not set
    context: str | None = None
    pending_timeout: Timeout = 60.0
    allow_gitops: bool = False


def _hold(value: object, as_usual: ValidatorFunctionWrapHandler) -> object:
    try:
        return as_usual(value)
    except ValueError:
        raise ValueError("write a duration such as 60s, or `run`.") from None


class RouterConfig(Strict):
    listen: Address = "127.0.0.1:8000"
    hold: Annotated[Seconds | Literal["run"], WrapValidator(_hold)] = USUAL_HOLD
    idle_timeout: Timeout = 60.0
    autostart: bool = True
    control: Address | None = None  # where a router on another machine takes commands
    sample: Share = 0.1
    capture: int = Field(0, ge=0, le=10_000, strict=True)
    fallback: FallbackConfig | None = None

    @property
    def hold_seconds(self) -> float:
        """Returns how long a request waits. With `run`, that is while no run has the lane."""
        return USUAL_HOLD if self.hold == "run" else self.hold

    @property
    def url(self) -> str:
        """Returns where the controller reaches its traffic port."""
        if not self.control:
            return local_url(self.listen)
        return f"http://{self.control.rpartition(':')[0]}:{self.listen.rpartition(':')[2]}"

    @model_validator(mode="after")
    def _capture_from_samples(self) -> Self:
        if self.capture and not self.sample:
            raise ValueError("capture keeps sampled requests, and sample is 0. Raise it.")
        return self


class DrainConfig(Strict):
    timeout: Timeout = 600.0
    poll: Timeout = 1.0


def _watched_fault(code: str) -> str:
    if code not in (known := {*PROTOCOL_FAULTS, "hazard", *DECLINES}):
        raise ValueError(f"'{code}' is not a fault. {suggest(code, known)}")
    return code


class WatchConfig(Strict):
    period: Timeout
    max_fault_rate: Share = 0.05
    replies: int = Field(200, ge=1, le=100_000, description="The rate is of this many, the latest.")
    min_faults: int = Field(5, ge=1)
    waive: list[Annotated[str, AfterValidator(_watched_fault)]] = []

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.min_faults > self.replies:
            raise ValueError("min_faults is more than replies, so it could never be reached.")
        return self


_JUST_A_PERIOD = BeforeValidator(
    lambda value: value if isinstance(value, dict) else {"period": value},
    json_schema_input_type=WatchConfig | str | float,
)


class SandboxConfig(Strict):
    enabled: bool | None = Field(None, description="On for a Docker lane, or with a `host`.")
    image: Reference = DEFAULT_IMAGE
    host: str | None = None  # the lane's own Docker, when not set


class SpareConfig(Strict):
    """Where trials run while the lane stays open. With no keys, they share the lane's own cards."""

    gpus: list[Text] = Field([], description="Its cards, by index or UUID.")
    host: str | None = Field(None, description="Another Docker, such as ssh://box2.")
    address: str | None = Field(None, description="Of that machine. The host's name by default.")
    node: Name | None = Field(None, description="On Kubernetes. The lane's own by default.")

    @model_validator(mode="after")
    def _find_the_address(self) -> Self:
        if self.address and not self.host:
            raise ValueError("an `address` is that of another Docker. Give its `host` too.")
        if self.host and not self.address:
            self.address = urlsplit(self.host).hostname
        if self.host and not re.fullmatch(r"[\w.-]+", self.address or ""):
            raise ValueError("give that machine's `address`, as a name or an IPv4 address.")
        return self


class HookConfig(Strict):
    command: Words = Field(min_length=1)
    used_by_clients: bool = Field(False, description="Only then can a pass with it be approved.")
    timeout: Timeout = 60.0


class LaneConfig(Strict):
    runtime: Annotated[DockerConfig | ProcessConfig | KubernetesConfig, Field(discriminator="kind")]
    engine_url: Annotated[str, AfterValidator(server_url)]
    engine_key: Secret | None = None  # for probes, where the recipe does not show it
    router: RouterConfig = RouterConfig()
    drain: DrainConfig = DrainConfig()
    spare: SpareConfig | None = None
    allow_override: bool = False
    sandbox: SandboxConfig = SandboxConfig()
    startup_timeout: Timeout = 900.0
    probe_timeout: Timeout = 120.0
    heartbeat: Timeout = 30.0
    max_offline: Timeout = 7200.0
    promotion: Literal["manual", "auto"] = "manual"
    watch: Annotated[WatchConfig, _JUST_A_PERIOD] | None = None
    gpus: list[Text] = []
    policy: str = "screen"
    client_settings: Annotated[dict[str, Any], AfterValidator(check_client_settings)] = {}
    baseline_max_age: Seconds = 86400.0
    keep_retired: int = Field(3, ge=1, le=100)
    fetch_weights: bool = True
    rehearse: bool = True
    allow_mounts: list[str] = []
    allow_privileges: bool = False
    allow_policies: list[str] = []
    hooks: dict[Name, HookConfig] = {}
    routed_url: Annotated[str, AfterValidator(web_url)] | None = None
    routed_key: Secret | None = None
    routed_model: str | None = None
    windows: list[Window] = []
    schedules: dict[Name, Schedule] = {}

    def is_at(self, url: str) -> bool:
        own = (local_url(self.router.listen), self.router.url, self.engine_url)
        return one_spelling(url) in map(one_spelling, own)

    @model_validator(mode="after")
    def _refuse_a_loop(self) -> Self:
        if local_url(self.router.listen) == one_spelling(self.engine_url):
            raise ValueError(
                "router.listen and engine_url are the same address. "
                "Give the router a port of its own, and point clients at that."
            )
        if self.router.fallback and self.is_at(self.router.fallback.url):
            raise ValueError("router.fallback.url is this lane itself. Name another server.")
        return self

    @model_validator(mode="after")
    def _fit_the_spare(self) -> Self:
        known = {"docker": {"gpus", "host", "address"}, "process": {"gpus"}, "kubernetes": {"node"}}
        given = self.spare.model_dump(exclude_defaults=True) if self.spare else {}
        if unknown := given.keys() - known[self.runtime.kind]:
            raise ValueError(f"spare: a {self.runtime.kind} lane's spare has no `{max(unknown)}`.")
        return self
