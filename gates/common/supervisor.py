"""Runs a command, bounds its log, and ends all that it has started when it ends itself.

    python -I -S supervisor.py FOLDER COMMAND...

On Linux every orphan of the command becomes this process's child, whatever group or session it
has made. Standard output is the log, opened to read and append. FOLDER gets the files `pid`,
`signalled` and `exit`. If it is empty, the command lives only until standard input is closed.
This file is run by its path, and imports little, since it lasts as long as an engine does.
"""

import ctypes
import os
import select
import signal
import sys

KEPT_START_BYTES = 16 * 2**20
KEPT_END_BYTES = 2**20
MAX_LOG_BYTES = 32 * 2**20
CUT = b"\n[lane-gatekeeper cut the middle out of this log]\n"
TICK_SECONDS = 0.2
PR_SET_CHILD_SUBREAPER = 36
NOT_FOUND = 127  # as from a shell


def supervised(command: list[str], folder: str = "") -> list[str]:
    """Returns the command line that runs a command under a supervisor."""
    return [sys.executable, "-I", "-S", __file__, folder, *command]


def main(folder: str, command: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _note(folder, "pid", os.getpid())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: _note(folder, "signalled", ""))
    if not (child := os.fork()):
        _become(command, keep_stdin=bool(folder))

    def tick(*_: object) -> None:
        _trim_log()
        if not folder and select.select([0], [], [], 0)[0]:
            os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
    while (ended := os.wait())[0] != child:
        pass
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    code = os.waitstatus_to_exitcode(ended[1])
    code = 128 - code if code < 0 else code
    _note(folder, "exit", code)
    _kill_the_rest()
    _trim_log()
    return code


def _become(command: list[str], keep_stdin: bool) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if not keep_stdin:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        # The shell finds the program, runs a script with no #! line, and says what is wrong.
        os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command])
    finally:
        os._exit(NOT_FOUND)


def _note(folder: str, name: str, value: object) -> None:
    if not folder:
        return
    try:
        with open(f"{folder}/{name}", "w") as file:
            print(value, file=file)
    except OSError:  # the engine must run on a full disk too
        pass


def _trim_log() -> None:
    try:
        if (size := os.fstat(1).st_size) > MAX_LOG_BYTES:
            end = os.pread(1, KEPT_END_BYTES, size - KEPT_END_BYTES)
            os.ftruncate(1, KEPT_START_BYTES)
            os.write(1, CUT + end)
    except OSError:
        pass


def _kill_the_rest() -> None:
    """Kills its children until there are none, since each death makes more orphans its own."""
    if sys.platform != "linux":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.killpg(0, signal.SIGHUP)
        return
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)
            if [pid for pid in _children() if _kill(pid)]:
                os.wait()
            elif not os.waitpid(-1, os.WNOHANG)[0]:  # the rest are another user's
                return
    except ChildProcessError:
        pass


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            children.append(int(name))
    return children


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
