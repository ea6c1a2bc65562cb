# Each target sets up .venv by itself. `run` needs no torch.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet

.PHONY: run test pytest compile lint docs benchmark benchmark-long benchmark-engine benchmark-features paper

run: .venv/.core
	$(BIN)/uavsim run scenarios/fire_15uav.toml

test: .venv/.dev
	$(MAKE) --jobs 2 lint pytest

pytest: compile
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal --quiet

# Compiling the bytecode and the default solver first saves every test process from doing it.
compile: .venv/.dev
	$(BIN)/python -m compileall -q uavsim solvers
	$(BIN)/uavsim solvers --check queue_aware

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/zensical build --strict

benchmark: .venv/.torch
	$(BIN)/python benchmarks/placement.py
	$(BIN)/python benchmarks/redistribution.py

benchmark-long: benchmark
	$(BIN)/python benchmarks/placement.py --baselines --out results/benchmark/baselines

benchmark-engine: .venv/.core
	$(BIN)/python benchmarks/engine.py

benchmark-features: .venv/.dev
	$(BIN)/python benchmarks/features.py --out results/benchmark

paper: .venv/.torch
	for study in scenarios/paper_*.toml; do \
	  $(BIN)/uavsim sweep $$study --out results/paper/$$(basename $$study .toml) || exit; \
	done
	$(BIN)/python benchmarks/learned.py figure3 --out results/paper/figure3
	$(BIN)/python benchmarks/redistribution.py paper --out results/paper/azmy
	$(BIN)/python benchmarks/split.py paper --out results/paper/comsplit $(COMSPLIT)
	$(BIN)/python benchmarks/sensing.py paper --out results/paper/sensing
	$(BIN)/python benchmarks/confidence.py paper --out results/paper/confidence

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.torch: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[torch]'
	touch $@ .venv/.core

.venv/.docs: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[docs]'
	touch $@ .venv/.core

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[dev,dask,docs,onnx,terrain,torch,ulog]'
	touch $@ .venv/.torch .venv/.docs .venv/.core
