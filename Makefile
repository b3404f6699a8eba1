PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
WORKERS ?= 2
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test test-lowest lint bench

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Each floor in pyproject.toml becomes a pin. Torch keeps the pin of the dev extra, as another release is gigabytes.
$(LOWEST)/ready: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '[a-z-]+>=[0-9.]+' pyproject.toml | grep -v '^torch>' | sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/floors.txt --editable '.[dev]'
	touch $@

demo: .venv/core
	mkdir -p build
	$(BIN)/reluc compile examples/pieces.csv -o build/pieces.onnx
	$(BIN)/reluc run build/pieces.onnx examples/points.csv
	$(BIN)/reluc check examples/pieces.csv build/pieces.onnx

test: .venv/dev
	$(BIN)/pytest -q -n $(WORKERS)

test-lowest: $(LOWEST)/ready
	$(LOWEST)/bin/pytest -q -n $(WORKERS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev
	$(BIN)/python benchmarks/run.py $(ONLY)
