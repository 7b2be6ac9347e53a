"""Reads samples from the router and answers each with a line. It ends when the router does."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from gatekeeper.checker.capture import keep
from gatekeeper.checker.flagging import Flagger
from gatekeeper.checker.judge import judge
from gatekeeper.checker.sample import Sample
from gatekeeper.checker.timing import Timer
from gatekeeper.router import CAPTURE_FOLDER, FLAGGED_FOLDER
from gatekeeper.router.sampling import FRAME
from gates.client.dialects.chat import CHAT

NICENESS = 10
MAX_CPU_SECONDS = 10  # a pattern in a client's schema can take for ever


class Checker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._timer, self._flagger = Timer(), Flagger(folder / FLAGGED_FOLDER)

    def answer(self, facts: dict[str, Any], request: bytes, reply: bytes) -> dict[str, Any]:
        sample = Sample.parse(facts, request, reply)
        if sample.request.compressed:
            return {}
        is_served = sample.response.status == 200
        if facts["capture"] and facts["drawn"] and is_served and sample.body:
            self._capture(sample, facts["capture"])
        judged = judge(sample)
        if judged.findings is None:
            return judged.shape
        faults = sorted({each.code for each in judged.faults})
        found = {"findings": sorted({each.code for each in judged.findings}), "faults": faults}
        if not is_served:
            return judged.shape | found
        flagged = self._flagger.flag(sample, judged.faults, with_content=bool(facts["capture"]))
        if not sample.load:
            return judged.shape | found
        figures = self._timer.figures(sample) | {"faults": faults, "flagged": flagged}
        return judged.shape | found | {"figures": figures}

    def _capture(self, sample: Sample, most: int) -> None:
        text = sample.request.body.decode("utf-8-sig")
        if sample.dialect is not CHAT:
            text = f'{{"url": "{sample.dialect.path}", "body": {text}}}'
        keep(text, self._folder / CAPTURE_FOLDER, most)


def main() -> None:
    os.nice(NICENESS)
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    checker, read = Checker(Path(sys.argv[1])), sys.stdin.buffer.read
    while len(frame := read(FRAME.size)) == FRAME.size:
        facts, request, reply = map(read, FRAME.unpack(frame))
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # its signal ends the process
        try:
            found = checker.answer(json.loads(facts), request, reply)
        except Exception:  # an odd request is not the model's fault, and a traceback could quote it
            found = {}
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
