import os
import subprocess
import sys

import pytest

from tests.support.site import GOOD, TOKEN

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "6")


@pytest.mark.long
def test_schemathesis_finds_no_server_error(site):
    # Whatever it manages to submit waits for a window, so no made-up command ever runs.
    run = site.start(windows=[{"cron": "0 0 29 2 *", "duration": "1s"}]).canary(GOOD, now=True)
    (site.folder / "no_now.py").write_text(HOOKS)
    (site.folder / "schemathesis.toml").write_text(
        f'hooks = "no_now"\n[parameters]\n"path.lane" = "agents"\n"path.run_id" = "{run["id"]}"\n'
    )
    options = f"--checks not_a_server_error --phases fuzzing --seed 1 --max-examples {EXAMPLES}"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json"]
    command += [
        *options.split(),
        "--suppress-health-check=all",
        "-H",
        f"Authorization: Bearer {TOKEN}",
    ]

    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True)

    print(done.stdout[-1500:])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in site.log and len(site.get("/actions")["items"]) > 10


HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and "schedules" in case.path:
        case.body.pop("candidate", None)
    elif isinstance(case.body, dict):
        case.body.pop("now", None)
        if "checks" in case.path:
            case.body["drain"] = True
"""
