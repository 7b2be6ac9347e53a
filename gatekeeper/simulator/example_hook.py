"""A toy pre-tool hook, which shows the protocol. It is far too simple to guard anything real."""

import json
import re
import sys
from typing import Any


def refusal(tool: str, given: dict[str, Any]) -> str | None:
    if tool == "Bash" and re.search(r"\bchmod\b.*(\b[0-7]{2}[2367]\b|\b[ao]\+)", given["command"]):
        return "Do not open files to everyone. Give the one user the one right that it needs."
    if tool == "Write" and given["file_path"].endswith("/settings.py"):
        return "Other people edit this file. Patch it instead."
    return None


if __name__ == "__main__":
    call = json.load(sys.stdin)
    if reason := refusal(call["tool_name"], call["tool_input"]):
        print(reason, file=sys.stderr)
        sys.exit(2)
