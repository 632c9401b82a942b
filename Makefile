PYTHON ?= python3
BIN := .venv/bin
TOOLS := .cache
# Short batches keep the order, in which tests/scheduling.py puts the exclusive tests last.
PYTEST := $(BIN)/pytest --numprocesses=auto --maxschedchunk=4

.PHONY: demo test test-all test-hosts lint format helper tools accuracy bench bench-features conformance install-check clean

demo: helper
	$(BIN)/perflat record -- $(BIN)/python examples/infer.py
	$(BIN)/perflat report --latency

test: helper
	$(PYTEST) -m "not heavy" $(PYTEST_FLAGS)

test-all: helper tools
	$(PYTEST) $(PYTEST_FLAGS)

test-hosts: helper
	$(BIN)/pytest tests/hosts $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_includes.py

format: .venv/installed
	$(BIN)/ruff format .

accuracy: helper tools
	for name in stopwatch timer loops critical wakers causes; do $(BIN)/python -m scripts.accuracy.$$name || exit; done

bench: helper tools
	$(BIN)/python -m scripts.benchmarks $(BENCH_FLAGS)

bench-features: helper tools
	for name in region_cost request_cost operator_cost page_cost trace_cost; do $(BIN)/python scripts/benchmarks/$$name.py || exit; done

conformance: helper
	$(if $(DATA),,$(error Name the folder of recordings: make conformance DATA=FOLDER))
	$(BIN)/python -m scripts.conformance "$(DATA)"

install-check: .venv/installed
	scripts/check-install $(BIN)/python

# An installed wheel has its bytecode, and an editable install must not be slower to start.
helper: .venv/installed
	$(MAKE) -s -C native all WERROR=$(WERROR)
	$(BIN)/python -m compileall -q perflat

# .ci/run lists the system packages that these and the heavy tests need.
tools: .venv/frameworks-installed
	scripts/get-pythons $(TOOLS)/pythons
	scripts/get-perf $(abspath $(TOOLS))/perf
	PYTHON=$(abspath $(BIN))/python scripts/get-export-readers $(TOOLS)/readers

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perflat needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/frameworks-installed: tests/requirements.txt .venv/installed
	$(BIN)/pip install --quiet --requirement $<
	touch $@

clean:
	$(MAKE) -C native clean
	rm -rf build dist
