"""Describes the lane's GPUs to a vLLM that has none. Without any, a CUDA build refuses to start."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import report


def stand_in_for_the_driver() -> None:
    """Lets vLLM's kernels load with no driver, and hides a real one.

    Any library can play its part, since lazy binding looks up only the functions that are called.
    """
    loaded = re.search(r"/\S*/libc[.-][^/\s]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if loaded:
        with suppress(OSError):  # an earlier process has made it
            (report.folder() / "lib" / "libcuda.so.1").symlink_to(loaded[0])
    sys.setdlopenflags(os.RTLD_LAZY)


def describe_to_vllm(nvml: Any) -> None:
    cards = report.job()["cards"]

    def memory(index: int, **_: object) -> SimpleNamespace:
        return SimpleNamespace(total=cards[index]["total"], free=cards[index]["total"], used=0)

    nvml.nvmlInit = nvml.nvmlShutdown = lambda: None
    nvml.nvmlDeviceGetCount = lambda: len(cards)
    nvml.nvmlDeviceGetHandleByIndex = lambda index: index % len(cards)
    nvml.nvmlDeviceGetName = lambda index: cards[index]["name"]
    nvml.nvmlDeviceGetUUID = lambda index: f"GPU-{index}"
    nvml.nvmlDeviceGetCudaComputeCapability = lambda index: tuple(cards[index]["capability"])
    nvml.nvmlDeviceGetMemoryInfo = memory
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # the job has only the cards that it would see


def describe_to_torch(cuda: Any) -> None:
    cards = report.job()["cards"]
    cuda._device_count_nvml = lambda: len(cards)
    cuda.get_device_capability = lambda *_, **__: tuple(cards[0]["capability"])
