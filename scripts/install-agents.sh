#!/usr/bin/env bash
# Installs the coding agents and libraries that `make test-agents` runs. Needs npm. No install script is run.
set -euo pipefail
rig=${1:?usage: install-agents.sh FOLDER}
[ ! -e "$rig/installed" ] || exit 0
mkdir -p "$rig"
npm install --prefix "$rig" --ignore-scripts --no-audit --no-fund --save-exact \
  @anthropic-ai/claude-code@2.1.358 @mariozechner/pi-coding-agent@0.73.1 @openai/codex@0.177.3 \
  @qwen-code/qwen-code@0.15.10 opencode-ai@1.19.5 @anthropic-ai/sdk@0.91.1 openai@6.26.0
touch "$rig/installed"
