"""Reads samples from the router and answers each with a line. It ends when the router does."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from gatekeeper.checker.capture import keep
from gatekeeper.checker.judge import judge
from gatekeeper.router.http.messages import Request, Response
from gatekeeper.router.sampling import FRAME
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS, known_path

NICENESS = 10
MAX_CPU_SECONDS = 10  # a pattern in a client's schema can take for ever


def answer(raw_request: bytes, raw_reply: bytes, capture: int, folder: Path) -> dict[str, Any]:
    try:
        request, response = Request(raw_request), Response(raw_reply)
        if request.compressed:
            return {}
        dialect, body = DIALECTS[known_path(request.url.decode())], json.loads(request.body)
        if capture and response.status == 200:
            text = request.body.decode("utf-8-sig")
            keep(
                text if dialect is CHAT else f'{{"url": "{dialect.path}", "body": {text}}}',
                folder,
                capture,
            )
        return judge(dialect, body, response)
    except Exception:  # an odd request is not the model's fault, and a traceback could quote it
        return {}


def main() -> None:
    os.nice(NICENESS)
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    folder, read = Path(sys.argv[1]), sys.stdin.buffer.read
    while len(frame := read(FRAME.size)) == FRAME.size:
        capture, request_size, reply_size = FRAME.unpack(frame)
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # its signal ends the process
        found = answer(read(request_size), read(reply_size), capture, folder)
        print(json.dumps(found or None), flush=True)


if __name__ == "__main__":
    main()
