PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint benchmarks

setup: .venv/.developing

# The demo needs the package alone.
.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.developing: .venv/.installed
	$(BIN)/python -m pip install -e ".[dev,ray]"
	touch $@

demo: .venv/.installed
	$(BIN)/ratherthan demo --out ratherthan-demo --overwrite

test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: setup
	$(BIN)/python benchmarks/run.py
