#!/usr/bin/env bash
# Installs release 0.1.0 from this repository's history into the given folder, for the upgrade test.
set -euo pipefail
rig=${1:?usage: install-release.sh FOLDER}
commit=73f74569d688145558c45acc2918d46d34fc1739
cd "$(dirname "$0")/.."
[ ! -e "$rig/installed" ] || exit 0
git -c safe.directory="$PWD" cat-file -e "$commit" || { echo "This clone lacks 0.1.0."; exit 0; }
mkdir -p "$rig/source"
git -c safe.directory="$PWD" archive "$commit" | tar -x -C "$rig/source"
python3 -m venv "$rig/venv"
"$rig/venv/bin/pip" install --quiet --no-compile --constraint "$rig/source/constraints.txt" "$rig/source"
touch "$rig/installed"
