PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-real test-wheel lint pins bench

demo: .venv/runtime
	$(BIN)/wattback demo

# Each worker takes a run of whole files, so a kernel is compiled, and a fixture built, only once.
test: .venv/dev
	$(BIN)/pytest -n auto --dist worksteal -m "not real"

# Installs Debian's Chromium, Java and Slurm if they are missing, so it needs root.
# Each file starts its own servers and mostly waits, so there are more workers than cores.
test-real: .venv/dev
	scripts/install-system-packages
	$(BIN)/pytest -n 4 --dist loadfile -m real

test-wheel:
	PYTHON=$(PYTHON) scripts/test-wheel

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Moves every pin to its newest release.
pins: .venv/runtime
	$(BIN)/pip install -q uv
	$(BIN)/uv lock -q --upgrade
	$(BIN)/uv export -q --no-emit-project --no-hashes --no-header --no-annotate --all-extras --all-groups -o constraints.txt

.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev: .venv/runtime
	$(BIN)/pip install -q -c constraints.txt --group dev -e ".[kubernetes,spark]"
	touch $@

bench: .venv/dev
	$(BIN)/pip install -q -c constraints.txt --group bench
	$(BIN)/python benchmarks/run.py $(BENCH)
	$(if $(BENCH),,$(BIN)/python benchmarks/replay.py)
