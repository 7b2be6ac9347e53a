#!/usr/bin/env bash
# Installs the project as a user would, and runs the demo and a rehearsal outside the checkout.
# With no argument it builds a wheel; or give any source that pip takes, such as git+file://...
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE  # the first start compiles what the later ones need
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 -m venv venv
[ $# -gt 0 ] || { venv/bin/pip wheel --quiet --no-deps "$root" && set -- ./*.whl; }
venv/bin/pip install --quiet --no-compile --constraint "$root/constraints.txt" "$1"
venv/bin/gatekeeper demo --exit > demo.log || { cat demo.log; exit 1; }
[ "$(grep -c '^rejected' demo.log) $(grep -c '^passed' demo.log)" = "5 1" ] || { cat demo.log; exit 1; }
venv/bin/python -c 'from gatekeeper.web.render import _templates as t; t.get_template("run.html")'

# A rehearsal copies files of the package into the engine's own Python.
rig=${VLLM_RIG:?set VLLM_RIG to a folder from scripts/install-vllm.sh}
vllm="$rig/venv/bin/vllm serve $rig/models/SmolLM2-360M-Instruct"
venv/bin/gatekeeper rehearse "$vllm" > rehearsal.log || { cat rehearsal.log; exit 1; }
venv/bin/gatekeeper rehearse "$vllm --max-num-sequences 4" > rehearsal.log || true
grep -q 'unrecognized arguments' rehearsal.log || { cat rehearsal.log; exit 1; }
echo "The installed package ran the demo and a rehearsal."
