# Each target sets up what it needs. PYTHON chooses the interpreter of a new environment.
VENV ?= .venv
BIN := $(VENV)/bin
# The tests mostly wait, so more of them run at once than a small machine has cores.
JOBS ?= 4
LOCK := requirements.lock
RABBITMQ_TESTS := tests/engine/test_rabbitmq.py
LLAMA := .cache/llama
PEERS := .cache/bench
AGENTS := .cache/agents
AGENTS_TESTS := tests/contrib/agents
OLDEST := .cache/oldest
OLDEST_PINS := celery==5.4.0 kombu==5.3.4 redis==5.2.1 openai==1.109.1
# Contracts with Celery, joins, deaths, a lost broker, TLS, and the SDK's requests.
OLDEST_TESTS := tests/engine/celery tests/engine/runs/test_scheduling.py tests/engine/durability/test_messages.py \
	tests/engine/durability/test_dead_workers.py tests/store/test_redis_restart.py tests/store/test_trips.py \
	tests/store/test_secure_redis.py tests/models/test_transport.py tests/models/test_connections.py
BETWEEN := .cache/between
# The first is what the command in docs/versions.md installs.
BETWEEN_PINS := "celery==5.4.0 kombu<5.7 redis==5.2.1 openai==1.109.1" "celery==5.5.3 redis==6.4.0 openai==2.0.1" \
	"celery==5.6.3 kombu==5.6.2 redis==7.4.1 openai==2.54.0"
BETWEEN_TESTS := tests/engine/celery
PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK) --editable
# Into an environment, beside some pins. With every extra, which also proves that pip can resolve them.
install_beside = grep -vE '^(celery|kombu|redis|openai)==' $(LOCK) > $1/constraints.txt && \
	$1/bin/pip install --quiet --disable-pip-version-check --constraint $1/constraints.txt \
	--editable ".[all]" $2 psutil pytest pytest-timeout pytest-xdist trustme

.PHONY: example-django example-flask test-hosts chaos bench bench-short llama llama-rows llama-server eval eval-llama demo test test-slow test-rabbitmq test-oldest test-between test-agents lint format lock redis

## Count sample logs with a scripted model. WORKSPACE=DIR counts your own, and ARGS=--table labels tickets.
demo: $(VENV)/.core redis
	@$(BIN)/fleet demo $(if $(WORKSPACE),--workspace "$(WORKSPACE)") $(ARGS)

## The quick tests. ARGS goes to pytest.
test: $(VENV)/.dev redis
	$(BIN)/python -m pytest -n $(JOBS) --dist loadfile -m "not slow" --ignore $(AGENTS_TESTS) $(ARGS)

## The slow tests that need no download of a model. CI runs them too.
test-slow: $(VENV)/.dev redis
	$(BIN)/python -m pytest -n $(JOBS) --dist loadfile -m "slow and not model" --ignore $(RABBITMQ_TESTS) \
		--ignore $(AGENTS_TESTS) $(ARGS)

## Runs, joins and deaths with RabbitMQ as the broker, on a node of their own. Needs rabbitmq-server. CI runs them too.
test-rabbitmq: $(VENV)/.dev redis
	$(BIN)/python -m pytest $(RABBITMQ_TESTS) $(ARGS)

## Joins, deaths and the short chaos run on the oldest Celery, kombu, redis-py and openai. CI runs them too.
test-oldest: $(OLDEST)/.installed redis
	$(OLDEST)/bin/python -m pytest -n $(JOBS) --dist loadfile $(OLDEST_TESTS) -k "not kills_its_worker and not stuck_in_c" $(ARGS)
	$(OLDEST)/bin/python -m chaos.driver

## A worker's dealings with Celery, on the versions between the oldest and the newest. CI runs them too.
test-between: $(BIN)/pip redis
	$(BIN)/python -m venv $(BETWEEN)
	set -e; for pins in $(BETWEEN_PINS); do \
		$(call install_beside,$(BETWEEN),$$pins); \
		$(BETWEEN)/bin/python -m pytest -n $(JOBS) $(BETWEEN_TESTS) $(ARGS); \
	done

## Agents of other libraries as a role's function, in an environment of their own. CI runs them too.
test-agents: $(AGENTS)/.installed redis
	$(AGENTS)/bin/python -m pytest $(AGENTS_TESTS) $(ARGS)

## Run plans against a real llama-server and a tiny model. The first time downloads both.
llama: $(VENV)/.dev redis llama-server $(LLAMA)/smollm2.gguf
	$(BIN)/python -m pytest evaluation/llama -rP $(ARGS)

## Label rows of ARGS=FILE with a model of 1.7 billion parameters (a download of 3.4 GB), and score them.
llama-rows: $(VENV)/.dev redis llama-server $(LLAMA)/smollm2-1.7b.gguf
	@$(BIN)/python -m evaluation.llama.label_rows $(ARGS)

## Compare Fleet with one agent, on your model, at your cost. See docs/evaluation.md.
eval: $(VENV)/.dev redis
	@$(BIN)/python -m evaluation $(ARGS)

## The same against the tiny model, which proves only the harness.
eval-llama: $(VENV)/.dev redis llama-server $(LLAMA)/smollm2.gguf
	@$(BIN)/python -m evaluation.on_llama $(ARGS)

## Fleet against asyncio, LangGraph and DBOS. ARGS=--help lists the options. See docs/performance.md.
bench: $(VENV)/.dev redis $(PEERS)/.installed
	@$(BIN)/python -m benchmarks.speed $(ARGS)

## Each workload, small and without the peers. It checks that the runs are correct, and no time.
bench-short: $(VENV)/.dev redis
	@$(BIN)/python -m benchmarks.speed --short --contenders fleet $(ARGS)

## Random runs through kills, freezes, restarts and lost messages. ARGS="--seed 2 --tasks 10000 --faults 100"
chaos: $(VENV)/.dev redis
	@$(BIN)/python -m chaos.driver $(ARGS)

## An example app behind gunicorn, with its Redis and workers. Needs no key.
example-django example-flask: example-%: $(VENV)/.dev redis
	@$(BIN)/python docs/examples/start.py $* $(ARGS)

## Fleet inside Django, Flask and a host's Celery, with the examples in Chromium. Its slow part is in test-slow.
test-hosts: $(VENV)/.dev redis
	$(BIN)/python -m pytest -n auto --dist loadfile tests/contrib/hosts $(ARGS)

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

llama-server:
	@command -v llama-server >/dev/null || test -x $(LLAMA)/server/bin/llama-server || { \
		command -v micromamba >/dev/null || { echo "Put llama-server (llama.cpp) or micromamba on the PATH." >&2; exit 1; }; \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(LLAMA)/server" --channel conda-forge \
			'llama.cpp=*=cpu*'; }

$(LLAMA)/smollm2.gguf: evaluation/llama/convert.py evaluation/llama/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv $(LLAMA)/converter
	$(LLAMA)/converter/bin/pip install --quiet --disable-pip-version-check --requirement evaluation/llama/requirements.txt
	$(LLAMA)/converter/bin/python evaluation/llama/convert.py $@

$(LLAMA)/smollm2-1.7b.gguf: | $(LLAMA)/smollm2.gguf
	$(LLAMA)/converter/bin/python evaluation/llama/convert.py $@ HuggingFaceTB/SmolLM2-1.7B-Instruct

$(PEERS)/.installed: benchmarks/speed/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv --clear $(PEERS)
	$(PEERS)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(AGENTS)/.installed: $(AGENTS_TESTS)/requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv $(AGENTS)
	$(AGENTS)/bin/pip install --quiet --disable-pip-version-check --requirement $< --editable .
	@touch $@

$(OLDEST)/.installed: pyproject.toml $(LOCK) Makefile | $(BIN)/pip
	$(BIN)/python -m venv $(OLDEST)
	$(call install_beside,$(OLDEST),$(OLDEST_PINS))
	@touch $@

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
