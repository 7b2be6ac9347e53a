"""A small harness: ten questions to the model, and scores written as lm-eval writes them."""

import json
import os
import socket
import sys
import urllib.request
from pathlib import Path

url, model, out, *unreachable = sys.argv[1:]
for port in unreachable:
    assert socket.socket().connect_ex(("127.0.0.1", int(port))), "the host's loopback is in reach"

headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
rows = []
for number in range(10):
    body = {"model": model, "messages": [{"role": "user", "content": str(number)}]}
    request = urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        answer = json.load(response)["choices"][0]["message"]["content"]
    rows.append({"doc_id": number, "exact_match": answer.startswith("OK")})

(folder := Path(out, "run")).mkdir()
total = {"exact_match,none": sum(row["exact_match"] for row in rows) / 10, "stderr": float("nan")}
(folder / "results_1.json").write_text(json.dumps({"results": {"quiz": total}}, indent=2))
(folder / "samples_1.jsonl").write_text("\n".join(map(json.dumps, rows)))
