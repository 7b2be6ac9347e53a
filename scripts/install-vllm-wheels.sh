#!/usr/bin/env bash
# Installs the makers' CUDA wheels of vLLM into the given folder, one environment a version.
# Each takes about 8 GB. They are only rehearsed, so they need no GPU and no driver.
# Needs micromamba.
set -euo pipefail
rig=${1:?usage: install-vllm-wheels.sh FOLDER VERSION...}
shift

if [ ! -x "$rig/uv/bin/uv" ]; then
  python3 -m venv "$rig/uv"
  "$rig/uv/bin/pip" --quiet install uv
fi
# The makers' images have Python 3.12. On 3.11, the flashinfer of 0.27.1 cannot be imported.
if [ ! -x "$rig/python/bin/python" ]; then
  micromamba create --quiet --yes --prefix "$rig/python" --channel conda-forge python=3.12
fi
export UV_CACHE_DIR=$rig/cache UV_PYTHON_DOWNLOADS=never UV_SYSTEM_CERTS=1

for version in "$@"; do
  [ ! -e "$rig/$version/installed" ] || continue
  "$rig/python/bin/python" -m venv --without-pip "$rig/$version"
  wanted=("vllm==$version")
  # It sets no upper bounds on these, and breaks on their later releases.
  [ "$version" != 0.10.2 ] || wanted+=("transformers<5" "fastapi<0.120")
  "$rig/uv/bin/uv" --quiet pip install --python "$rig/$version/bin/python" "${wanted[@]}"
  touch "$rig/$version/installed"
done
