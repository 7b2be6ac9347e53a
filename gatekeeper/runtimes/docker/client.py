"""The one way to Docker: connecting, fetching an image, and its failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError, DockerException, NotFound
from requests import RequestException

from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable
from gatekeeper.runtimes.docker.spec import Json
from gates.common.units import clip


class _NotPulled(DockerException):
    pass


def connect(host: str | None) -> docker.APIClient:
    """Connects to that host, or else as the `docker` command would."""
    client = docker.DockerClient(base_url=host) if host else docker.from_env()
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
        api.pull(name)
        return dict(api.inspect_image(name))
    except APIError as error:
        cause = clip(str(error.explanation), 300)
        raise _NotPulled(f"the image {name} is not here and cannot be pulled ({cause})") from error


@contextmanager
def explained(host: str | None, as_error: type[Exception] | None = None) -> Iterator[None]:
    """Turns Docker's failures into a RuntimeFailure with its fix, or a clause in `as_error`."""
    try:
        yield
    except (DockerException, RequestException) as error:
        kind, cause, fix = _diagnose(error, host)
        if as_error:
            raise as_error(cause) from error
        sentence = cause[0].upper() + cause[1:]
        raise kind(f"{sentence}. {fix}." if fix else sentence) from error


def _diagnose(error: Exception, host: str | None) -> tuple[type[RuntimeFailure], str, str | None]:
    if isinstance(error, _NotPulled):
        return RuntimeFailure, str(error), "Check its name, or pull it by hand"
    if isinstance(error, APIError):
        return RuntimeFailure, f"Docker refused: {clip(str(error.explanation or error), 500)}", None
    daemon = f"the Docker daemon {f'at {host}' if host else '(DOCKER_HOST or its socket)'}"
    if _was_denied(error):
        return RuntimeUnreachable, f"{daemon} denies access", "Add this user to the docker group"
    return RuntimeUnreachable, f"{daemon} does not answer", "Start Docker, or set runtime.host"


def _was_denied(error: BaseException | None) -> bool:
    """Looks for the socket's own error, which three libraries have wrapped in theirs."""
    while error and not isinstance(error, PermissionError):
        error = error.__context__
    return error is not None
