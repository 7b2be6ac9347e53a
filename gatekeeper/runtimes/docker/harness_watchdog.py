"""Removes a harness container once the controller, which holds our stdin, has died."""

import sys
from contextlib import suppress

from docker.errors import APIError

from gatekeeper.runtimes.docker.client import connect


def main(container: str, host: str) -> None:
    sys.stdin.read()
    with suppress(APIError):  # the next controller got there first
        connect(host).remove_container(container, force=True, v=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
