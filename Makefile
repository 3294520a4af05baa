.DEFAULT_GOAL := help
PYTHON ?= python3
unexport PYTHONDONTWRITEBYTECODE
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(VENV)/.run servers ## Start a fleet, swap a tool's code under runs in flight, and see a canary catch a bad change
	@$(BIN)/python examples/demo/demo.py

dev: $(VENV)/.run servers ## Leave a fleet running with the demo's agent
	$(BIN)/hotplug dev examples/demo/hotplug.yaml --runtimes 2

test: $(VENV)/.dev ## Run the tests against real servers; ARGS goes to pytest
	@sh scripts/install-servers --or-docker
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-slow: $(VENV)/.dev servers ## Run the slower tests, with those of the console and of deploy/
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/slow tests/console tests/deploy $(ARGS)

test-cluster: $(VENV)/.dev servers ## Run the slow checks: clusters, failovers and Kubernetes
	deploy/tools.sh
	$(BIN)/pytest tests/cluster $(ARGS)

test-install: $(VENV)/.dev servers ## Try a built wheel and a git URL as a new user would
	sh scripts/try-install

chaos: $(VENV)/.dev servers ## Check the promises over 10,000 runs under random kills and freezes
	$(BIN)/python -m tests.chaos $(ARGS)

chaos-breaks: $(VENV)/.dev servers ## Take each guard out of the product in turn, and see that `make chaos` would notice
	$(BIN)/python -m tests.chaos --break all

bench: $(VENV)/.dev servers ## Measure speed beside the peers; ARGS names benchmarks
	$(BIN)/python -m tests.bench $(ARGS)

peers: $(VENV)/.dev ## Install the peers that `make bench` measures, under .cache/
	@sh tests/bench/peers/install $(BIN)

lint: $(VENV)/.dev ## Check style, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix --exit-zero --quiet
	$(BIN)/ruff format

proto: $(VENV)/.dev reference ## Generate proto/ from the code, and docs/reference/ too
	$(BIN)/python -m hotplug_cli.proto proto

reference: $(VENV)/.dev ## Generate docs/reference/ from the code
	$(BIN)/python -m hotplug_cli.reference docs/reference

pin: $(BIN)/uv ## Pin every dependency in constraints.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

servers: ## Install nats-server and redis-server, if they are missing
	@sh scripts/install-servers

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Hotplug needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) --editable '.[documents,mcp,postgres,pydantic-ai]' --group dev
	@touch $@ $(VENV)/.run

.PHONY: help demo dev test test-slow test-cluster test-install chaos chaos-breaks bench peers lint format proto reference pin servers
