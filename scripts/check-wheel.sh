#!/usr/bin/env bash
# Installs the project as a user would, and runs the demo outside the checkout.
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
echo "The installed package ran the demo."
