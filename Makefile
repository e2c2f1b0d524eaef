# Each target does the set-up that it needs. Only Python 3.11+ and Node.js must be there.

PYTHON ?= python3
BIN := .venv/bin
# Each worker runs a browser and a software GPU of its own.
WORKERS ?= 2
PYTEST := $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadgroup

.PHONY: serve site test test-slow soak lint format system

serve: .venv/installed
	$(BIN)/webml serve $(ARGS)

site: .venv/installed
	$(BIN)/webml build build/site

test: system
	$(PYTEST) $(ARGS)

test-slow: system
	$(PYTEST) -m 'slow and not soak' $(ARGS)

soak: system
	$(PYTEST) -m soak -rP $(ARGS)

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm run --silent lint

format: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	npm run --silent format

system: .venv/installed-dev .venv/libraries/installed
	@sh .ci/install-system-packages

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'webml needs Python 3.11 or later: try make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

.venv/libraries/installed: tests/libraries/requirements.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) --requirement $<
	@touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
