# Each target sets up what it needs in .venv. All that it asks of the machine is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock
FLOORS := .venv-floors
# In their own order the files end with quick ones, so neither process waits long for the other.
PYTEST := pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
COMPILE := -c "from postfit_engine.precompile import compile_kernels; compile_kernels()"

.PHONY: run test test-floors lint bench dev kernels floors lock

run: .venv/.installed
	@exec $(BIN)/postfit serve

# Tests that need Redis, PostgreSQL or Chromium are skipped where those are missing, unless CI is set.
test: kernels
	$(BIN)/$(PYTEST) $(ARGS)

test-floors: floors
	$(FLOORS)/bin/$(PYTEST) $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: kernels
	$(BIN)/python -m benchmarks $(ARGS)

dev: .venv/.installed-dev

# Compiled once here, so that every process of the tests finds them in Numba's cache.
kernels: dev
	@echo "Loading the samplers. The first time, compiling them takes a few minutes."
	@$(BIN)/python $(COMPILE)

# The oldest release of each dependency that pyproject.toml allows. Their Numba needs a cache of its own.
floors test-floors: export NUMBA_CACHE_DIR := $(CURDIR)/$(FLOORS)/kernels
floors: $(FLOORS)/.installed
	@$(FLOORS)/bin/python $(COMPILE)

# After changing the dependencies in pyproject.toml. ARGS=--upgrade moves every pin.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Postfit needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed

$(FLOORS)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip compile --quiet --upgrade --resolution lowest-direct pyproject.toml --output-file $(FLOORS)/floors.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(FLOORS) --constraint $(FLOORS)/floors.txt --editable '.[dev]'
	@touch $@
