"""Runs a command where it can change no file and reach no GPU or socket.

    unshare ... python -I -S confine.py FOLDER JOB_FD REPORT_FD COMMAND...

It is the first process of new user, mount, process and network namespaces. The job's archive is
unpacked in memory, and its report copied out when the command ends or this gets SIGTERM.
"""

import ctypes
import json
import os
import signal
import struct
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

MS_BIND = 0x1000
MOUNT_SETATTR = 442  # the system call, from Linux 5.12, on every architecture
AT_FDCWD, AT_RECURSIVE, READ_ONLY = -100, 0x8000, 1
GPU_DEVICES = ("nvidia*", "nvidia-caps/*", "dri/*", "kfd", "dxg", "accel/*")
FAILED = "[lane-gatekeeper could not confine the command]"

_libc = ctypes.CDLL(None, use_errno=True)


def main(folder: str, job_fd: str, report_fd: str, *command: str) -> None:
    with tarfile.open(fileobj=os.fdopen(int(job_fd), "rb")) as archive:
        try:
            _confine(json.loads(os.environ.pop("GATEKEEPER_CONFINE")))
        except OSError as error:
            sys.exit(f"{FAILED} {error}")
        archive.extractall("/")  # it is our own
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        subprocess.Popen(["sh", "-c", 'exec "$@"', "sh", *command]).wait()
    finally:
        with suppress(FileNotFoundError), os.fdopen(int(report_fd), "wb") as out:
            out.write(Path(folder, "report.json").read_bytes())


def _confine(settings: dict[str, list[str]]) -> None:
    """Gives way to the engine that serves, hides what could reach it, and freezes every mount."""
    os.nice(10)
    os.sched_setaffinity(0, map(int, settings["cpus"]))
    Path("/proc/self/oom_score_adj").write_text("1000")
    devices = [str(each) for pattern in GPU_DEVICES for each in Path("/dev").glob(pattern)]
    for path in (*devices, *settings["sockets"]):
        if os.path.exists(path) and not Path(path).is_dir():
            _check(_libc.mount(b"/dev/null", os.fsencode(path), None, MS_BIND, None))
    attributes = struct.pack("4Q", READ_ONLY, 0, 0, 0)
    _check(_libc.syscall(MOUNT_SETATTR, AT_FDCWD, b"/", AT_RECURSIVE, attributes, len(attributes)))
    _check(_libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=1g"))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    main(*sys.argv[1:])
