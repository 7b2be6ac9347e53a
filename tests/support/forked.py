"""Runs the `gatekeeper` command in a process forked from one that has already imported it.

The tests start hundreds of controllers and commands, and the imports would take a third of their
time. Each is still a process of its own, with its own environment, signals and exit code.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_CONTEXT = multiprocessing.get_context("forkserver")
# Not the commands' own modules, which look at the terminal as they are imported.
_CONTEXT.set_forkserver_preload(
    ["pytest", "typer", "gatekeeper.app", "gatekeeper.reports.terminal"]
)


class Forked:
    """Has the part of `subprocess.Popen`'s interface that the tests use."""

    def __init__(self, arguments, env, cwd, stdout, stderr):
        self.args = list(map(str, arguments))
        self._process = _CONTEXT.Process(target=_main, args=(self.args, env, cwd, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, env, cwd, timeout):
    """Does what `subprocess.run` does with captured text."""
    with TemporaryDirectory() as folder:
        paths = [f"{folder}/stdout", f"{folder}/stderr"]
        process = Forked(arguments, env, cwd, *paths)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        texts = [Path(path).read_text() for path in paths]
    return subprocess.CompletedProcess(process.args, process.returncode, *texts)


def _main(arguments, env, cwd, stdout, stderr):
    from gatekeeper.cli.main import main

    for descriptor, path in ((1, stdout), (2, stderr)):
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(file, descriptor)
        os.close(file)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    main()
