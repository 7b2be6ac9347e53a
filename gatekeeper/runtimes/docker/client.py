"""The one way to Docker: connecting, fetching an image, and its failures in plain words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import docker
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, NotFound
from paramiko.ssh_exception import SSHException
from requests import RequestException

from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable
from gatekeeper.runtimes.docker.spec import Json
from gates.common.units import clip

# By what the daemon, or the registry through it, says. Anything else may be a wrong name.
_PULL_FIXES = {
    r"no space left|quota exceeded": "Free some space on Docker's disk",
    r"toomanyrequests|rate limit": "Wait, or log in to the registry",
    r"unauthorized|access denied|forbidden": "Check its name, or log in to the registry",
    r"dial tcp|timeout|no such host|connection re|x509|EOF": "Check Docker's way to the registry",
}


class _NotPulled(DockerException):
    pass


def connect(host: str | None) -> docker.APIClient:
    """Connects to that host, or else as the `docker` command would."""
    # Docker's client keeps a session open for each URL, and sshd allows ten in all.
    limits: Json = {}
    if host and host.startswith("ssh://"):
        limits = {"num_pools": 4, "max_pool_size": 1}
    try:
        client = docker.DockerClient(base_url=host, **limits) if host else docker.from_env()
    except OSError as error:  # over SSH it connects at once
        raise DockerException(str(error)) from error
    return client.api


def find_image(api: docker.APIClient, name: str) -> Json | None:
    with suppress(NotFound):
        return dict(api.inspect_image(name))
    return None


def fetch_image(api: docker.APIClient, name: str) -> Json:
    """Describes an image, after pulling it if it is not here."""
    if image := find_image(api, name):
        return image
    try:
        # A failure in the middle comes as a line of progress, under HTTP 200.
        steps = api.pull(name, stream=True, decode=True)
        if not (cause := next((step["error"] for step in steps if "error" in step), None)):
            return dict(api.inspect_image(name))
    except APIError as error:
        cause = error.explanation
    raise _NotPulled(f"the image {name} cannot be pulled ({clip(str(cause), 300)})")


@contextmanager
def explained(host: str | None, as_error: type[Exception] | None = None) -> Iterator[None]:
    """Turns Docker's failures into a RuntimeFailure with its fix, or a clause in `as_error`."""
    try:
        yield
    except (DockerException, RequestException, StoreError, SSHException) as error:
        kind, cause, fix = _diagnose(error, host)
        if as_error:
            raise as_error(cause) from error
        sentence = cause[0].upper() + cause[1:]
        raise kind(f"{sentence}. {fix}." if fix else sentence) from error


def _diagnose(error: Exception, host: str | None) -> tuple[type[RuntimeFailure], str, str | None]:
    if isinstance(error, _NotPulled):
        fixes = (fix for said, fix in _PULL_FIXES.items() if re.search(said, str(error)))
        return RuntimeFailure, str(error), next(fixes, "Check its name, or pull it by hand")
    if isinstance(error, StoreError) or isinstance(error.__context__, StoreError):
        cause = f"Docker's credential helper failed ({clip(str(error.__context__ or error), 300)})"
        return RuntimeFailure, cause, "Install it for this user, or edit ~/.docker/config.json"
    if isinstance(error, APIError):
        return RuntimeFailure, f"Docker refused: {clip(str(error.explanation or error), 500)}", None
    daemon = f"the Docker daemon {f'at {host}' if host else '(DOCKER_HOST or its socket)'}"
    if host and host.startswith("ssh://"):
        cause = f"{daemon} does not answer ({clip(str(error.__context__ or error), 200)})"
        return RuntimeUnreachable, cause, "See that `ssh` gets there as this user, with no prompt"
    if _was_denied(error):
        return RuntimeUnreachable, f"{daemon} denies access", "Add this user to the docker group"
    return RuntimeUnreachable, f"{daemon} does not answer", "Start Docker, or set runtime.host"


def _was_denied(error: BaseException | None) -> bool:
    """Looks for the socket's own error, which three libraries have wrapped in theirs."""
    while error and not isinstance(error, PermissionError):
        error = error.__context__
    return error is not None
