"""The connection to Docker, and its failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

import docker
from docker.errors import APIError, DockerException
from requests import RequestException

from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable


def connect(host: str | None) -> docker.APIClient:
    return (docker.DockerClient(base_url=host) if host else docker.from_env()).api


@contextmanager
def explained(host: str | None) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise RuntimeFailure(f"Docker refused: {error.explanation or error}") from error
    except (DockerException, RequestException) as error:
        where = f"at {host}" if host else "(DOCKER_HOST or its socket)"
        fix = "Start Docker, or set runtime.host"
        if "Permission denied" in str(error):
            fix = "Permission is denied: add this user to the docker group"
        raise RuntimeUnreachable(f"The Docker daemon {where} does not answer. {fix}.") from error
