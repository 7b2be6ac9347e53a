"""The router's process. `gatekeeper router` and `gatekeeper serve` fill in its arguments."""

import argparse
import os
import sys
from pathlib import Path

import uvloop

from gatekeeper.common.disk import allow_many_files, private_folder
from gatekeeper.router import ALREADY_RUNNING, CANNOT_START
from gatekeeper.router.listeners import CannotListen
from gatekeeper.router.process import Router
from gatekeeper.router.sockets import Occupied, Options


async def serve(options: Options) -> None:
    await Router(options).run()


def main() -> None:
    parser = argparse.ArgumentParser(prog="gatekeeper router")
    parser.add_argument("--lane", required=True)
    parser.add_argument("--listen", required=True)
    parser.add_argument("--engine-url", required=True)
    parser.add_argument("--hold", type=float, required=True)
    parser.add_argument("--idle-timeout", type=float, default=60)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--control-port", type=int, default=0)
    parser.add_argument(
        "--owner", choices=["background", "systemd", "foreground"], default="foreground"
    )
    parser.add_argument("--replace", choices=["background", "any"])
    arguments = vars(parser.parse_args())
    folder, options = arguments.pop("folder"), Options(**arguments)
    allow_many_files()  # each held request keeps a socket open
    try:
        os.chdir(private_folder(folder))
        uvloop.run(serve(options))
    except Occupied as error:
        print(error, file=sys.stderr)
        sys.exit(ALREADY_RUNNING if options.owner == "background" else CANNOT_START)
    except CannotListen as error:
        print(f"{error} Free that address, or change router.listen.", file=sys.stderr)
        sys.exit(CANNOT_START)
    except OSError as error:
        print(f"The router cannot start: {error}.", file=sys.stderr)
        sys.exit(CANNOT_START)


if __name__ == "__main__":
    main()
