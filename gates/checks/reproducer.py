"""One exchange as a report to post upstream."""

import json
import re
import shlex
from typing import Any

from gates.results import Evidence

MAX_ARGUMENT = 20_000  # characters. Linux allows one argument 128 KiB


def curl(url: str, request: dict[str, Any]) -> str:
    body = json.dumps(request, ensure_ascii=False)
    headers = "-H 'Content-Type: application/json' -H \"Authorization: Bearer $API_KEY\""
    data = shlex.quote(body)
    if len(data) > MAX_ARGUMENT:  # it is one line, so nothing in it can end the here-document
        data = f"@- <<'JSON'\n{body}\nJSON"
    return f"curl -sN {shlex.quote(url)} {headers} -d {data}"


def reproducer(evidence: Evidence, url: str | None = None) -> str:
    url = url or f"http://localhost:{evidence.port or 8000}"
    command = curl(url + evidence.path, evidence.request)
    parts = [
        f"Engine version: {evidence.version or 'not reported'}",
        f"Started with:\n\n{_fenced(evidence.recipe, 'sh')}" if evidence.recipe else "",
        f"Request:\n\n{_fenced(command, 'sh')}",
        f"Reply (HTTP {evidence.status}):\n\n{_fenced(evidence.response)}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
