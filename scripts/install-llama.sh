#!/usr/bin/env bash
# Adds llama.cpp, and SmolLM2-1.7B at a fine and a coarse quantization, to a folder that
# install-vllm.sh has filled with its weights. For `make test-llama`.
set -euo pipefail
rig=${1:?usage: install-llama.sh FOLDER}
model=$rig/models/SmolLM2-1.7B-Instruct

[ -e "$rig/llama/bin/llama-server" ] ||
  micromamba create --quiet --yes --prefix "$rig/llama" --channel conda-forge 'llama.cpp=*=cpu*'
if [ ! -e "$model.Q2_K.gguf" ]; then
  "$rig/venv/bin/pip" install --quiet gguf
  "$rig/venv/bin/python" "$(dirname "$0")/make_gguf.py" "$model" "$model.F16.gguf"
  for kind in Q8_0 Q2_K; do
    "$rig/llama/bin/llama-quantize" "$model.F16.gguf" "$model.$kind.gguf" "$kind" > /dev/null 2>&1
  done
  rm "$model.F16.gguf"
fi
