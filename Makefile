# Each target sets up what it needs. PYTHON chooses the interpreter of a new environment.
VENV ?= .venv
BIN := $(VENV)/bin
LOCK := requirements.lock
PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK) --editable

.PHONY: demo test test-slow lint format lock redis

## Count sample logs with a scripted model. WORKSPACE=DIR counts your own.
demo: $(VENV)/.core redis
	@$(BIN)/fleet demo $(if $(WORKSPACE),--workspace "$(WORKSPACE)")

## The quick tests. ARGS goes to pytest.
test: $(VENV)/.dev redis
	$(BIN)/python -m pytest -n auto --dist loadfile -m "not slow" $(ARGS)

## The slow tests that need no download of a model. CI runs them too.
test-slow: $(VENV)/.dev redis
	$(BIN)/python -m pytest -n auto --dist loadfile -m "slow and not model" $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

## After a change to pyproject.toml. Needs uv. ARGS=--upgrade moves to the newest releases.
lock:
	uv pip compile pyproject.toml --quiet --universal --all-extras --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || sh .ci/install redis

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Fleet needs Python 3.11 or later. Install it, or set PYTHON." >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh .ci/install $(notdir $(PYTHON))-venv
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(LOCK) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml $(LOCK) | $(BIN)/pip
	$(INSTALL) ".[dev]"
	@touch $(VENV)/.core $@
