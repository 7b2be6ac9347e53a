#!/usr/bin/env bash
# Runs every tier that this machine can, and names the others. ALL_TIERS=1 forbids skipping.
set -euo pipefail
cd "$(dirname "$0")/.."
skipped=()
markers="not vllm and not gpu and not wheels and not llama and not long and not agents and not crashes and not kubernetes"

has() { command -v "$@" > /dev/null; }
skip() { markers+=" and not $1"; skipped+=("$1: $2"); }

has dockerd && has ip && has iptables && unshare --net true 2> /dev/null && docker=yes ||
  skip docker "needs root, and: apt-get install docker.io iproute2 iptables"
[ -n "${docker:-}" ] && [ -e "${VLLM_RIG:-}/installed" ] && scripted=yes ||
  skip scripted "as for docker, and: scripts/install-vllm.sh ${VLLM_RIG:-FOLDER} (3 GB)"
has docker-compose || docker compose version > /dev/null 2>&1 ||
  skip compose "install the docker compose plug-in"
has initdb || compgen -G "/usr/lib/postgresql/*/bin/initdb" > /dev/null ||
  skip postgres "apt-get install postgresql"
has chromium || skip browser "apt-get install chromium"
has prometheus && has promtool && has prometheus-alertmanager ||
  skip prometheus "apt-get install prometheus prometheus-alertmanager"

if [ -n "${ALL_TIERS:-}" ] && [ ${#skipped[@]} -gt 0 ]; then
  printf 'Missing tier %s\n' "${skipped[@]}"
  exit 1
fi

in_containers() { scripts/in-own-network.sh pytest -q -p no:cacheprovider -m "$markers and $1" "${@:2}"; }

# Tests in containers spend much of their time waiting, so they run beside the rest.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
if [ -n "${docker:-}" ]; then
  in_containers docker > "$log" 2>&1 &
  containers=$!
fi
pytest -q -n 2 --dist worksteal -m "$markers and not docker and not scripted" || status=1
[ -z "${docker:-}" ] || wait "$containers" || status=1
cat "$log"

# This tier compares speeds, so it has the machine to itself.
[ -z "${scripted:-}" ] || in_containers scripted tests/scripted || status=1

skip long "make test-long test-scripted (as for docker, and downloads 3 GB)"
skip agents "make test-agents (as for docker, and needs npm)"
skip wheels "make test-rehearsal (needs micromamba, and downloads about 12 GB)"
skip llama "make test-llama (needs micromamba, and downloads 4 GB)"
skip crashes "make test-crashes (as for docker)"
skip kubernetes "make test-kubernetes (needs root and micromamba)"
skip vllm "make test-vllm (as for docker, and downloads 4 GB)"
skip gpu "make test-gpu GPU_MODEL=FOLDER (needs a GPU, and vllm on the PATH)"
printf 'Skipped tier %s\n' "${skipped[@]}"
exit $status
