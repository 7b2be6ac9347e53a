"""A controller with three made-up GPUs, each using the bytes in the file `gpu-used`, if any."""

import asyncio
import logging
import sys
from dataclasses import replace
from pathlib import Path

from gatekeeper import app
from gatekeeper.config.file import load_config
from gatekeeper.host.gpus import Gpu


def lane_with_gpus(config, *parts):
    def read():
        file = config.folder / "gpu-used"
        used = int(file.read_text()) if file.exists() else 0
        return [Gpu(f"GPU-{index}", 24 << 30, used, owned=0) for index in range(3)]

    return replace(app.build_lane(config, *parts), read_gpus=read)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gatekeeper").setLevel(logging.INFO)
    asyncio.run(app.serve(load_config(Path(sys.argv[-1])), lane_with_gpus))
