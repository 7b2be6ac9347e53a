PYTHON ?= python3
export VLLM_RIG ?= $(HOME)/.cache/lane-gatekeeper/vllm
export AGENTS_RIG ?= $(HOME)/.cache/lane-gatekeeper/agents
export WHEELS_RIG ?= $(HOME)/.cache/lane-gatekeeper/wheels
export VLLM_WHEELS ?= 0.10.2 0.27.1 0.35.0 0.36.0
VLLM_ROUTER ?= $(HOME)/.cache/lane-gatekeeper/vllm-router
KUBERNETES_RIG ?= $(HOME)/.cache/lane-gatekeeper/kubernetes
export GPU_PYTHON ?= $(dir $(shell command -v vllm))python
export GPU_FLAGS ?= --enable-auto-tool-choice --tool-call-parser hermes --enable-prefix-caching --max-num-seqs 64 \
  --override-generation-config '{"temperature": 0.6, "top_p": 0.95, "top_k": 20}'
unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of interpreters
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test test-quick test-long lint test-scripted test-manual test-agents test-vllm test-gpu test-rehearsal test-llama test-crashes test-kubernetes test-wheel bench-router

demo: .venv/ready
	@.venv/bin/gatekeeper demo

test: .venv/ready-for-tests
	@scripts/test.sh

test-quick: .venv/ready-for-tests
	@pytest -q -n 2 --dist worksteal -m quick

test-long: .venv/ready-for-tests
	scripts/in-own-network.sh pytest -m 'long and not scripted'

lint: .venv/ready-for-tests
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-scripted: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG)
	scripts/in-own-network.sh pytest tests/scripted -m scripted --ignore tests/scripted/test_manual.py -s

test-manual: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG)
	scripts/in-own-network.sh pytest tests/scripted/test_manual.py -m scripted -s

test-agents: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG)
	scripts/install-agents.sh $(AGENTS_RIG)
	scripts/in-own-network.sh pytest tests/scripted -m agents -s

test-vllm: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG) ibm-granite/granite-4.0-350m
	scripts/in-own-network.sh pytest tests/vllm -m vllm -s

test-gpu: .venv/ready-for-tests
	VLLM_NO_USAGE_STATS=1 HF_HUB_OFFLINE=1 pytest --confcutdir tests/gpu tests/gpu -m gpu -s

test-rehearsal: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG)
	scripts/install-vllm-wheels.sh $(WHEELS_RIG) $(VLLM_WHEELS)
	pytest tests/vllm -m wheels -rA

test-llama: .venv/ready-for-tests
	scripts/install-vllm.sh $(VLLM_RIG) ibm-granite/granite-4.0-350m
	scripts/install-llama.sh $(VLLM_RIG)
	pytest tests/vllm -m llama -s

test-crashes: .venv/ready-for-tests
	MACHINE_EXAMPLES=100 CRASH_STRIDE=1 pytest -m fault --dist worksteal \
	  --tx '3*popen//python=scripts/in-own-network.sh python'

test-kubernetes: .venv/ready-for-tests
	scripts/install-kubernetes.sh $(KUBERNETES_RIG)
	scripts/with-kubernetes.sh $(KUBERNETES_RIG) pytest tests/kubernetes tests/runtimes \
	  -m kubernetes -n 3 --dist worksteal --timeout 600

test-wheel:
	scripts/install-vllm.sh $(VLLM_RIG)
	scripts/check-wheel.sh
	scripts/check-wheel.sh git+file://$(CURDIR)

bench-router: .venv/ready-for-tests $(VLLM_ROUTER)/bin/vllm-router
	python -m benchmarks.handover
	PATH="$$PATH:/usr/sbin" python -m benchmarks.router $(VLLM_ROUTER)/bin/vllm-router

$(VLLM_ROUTER)/bin/vllm-router:
	$(PYTHON) -m venv $(VLLM_ROUTER)
	$(VLLM_ROUTER)/bin/pip install --quiet vllm-router==0.1.17

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/ready-for-tests: .venv/ready
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
