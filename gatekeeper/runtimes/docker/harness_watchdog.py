"""Removes a harness container once the controller, which holds our stdin, has died."""

import sys
from contextlib import suppress

import docker
from docker.errors import APIError


def main(container: str, host: str) -> None:
    sys.stdin.read()
    client = docker.DockerClient(base_url=host) if host else docker.from_env()
    with suppress(APIError):  # the next controller got there first
        client.api.remove_container(container, force=True, v=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
