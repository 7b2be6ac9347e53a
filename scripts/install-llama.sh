#!/usr/bin/env bash
# Adds llama.cpp, and granite-4.0-350m as a GGUF file, to a folder that install-vllm.sh has filled
# with its weights. For `make test-llama`.
set -euo pipefail
rig=${1:?usage: install-llama.sh FOLDER}
model=$rig/models/granite-4.0-350m

[ -e "$rig/llama/bin/llama-server" ] ||
  micromamba create --quiet --yes --prefix "$rig/llama" --channel conda-forge 'llama.cpp=*=cpu*'
if [ ! -e "$model.Q8_0.gguf" ]; then
  "$rig/venv/bin/pip" install --quiet gguf
  "$rig/venv/bin/python" "$(dirname "$0")/make_gguf.py" "$model" "$model.F32.gguf"
  "$rig/llama/bin/llama-quantize" "$model.F32.gguf" "$model.Q8_0.gguf" Q8_0 > /dev/null 2>&1
  rm "$model.F32.gguf"
fi
