PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test lint bench

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: .venv/core
	mkdir -p build
	$(BIN)/reluc compile examples/pieces.csv -o build/pieces.onnx
	$(BIN)/reluc run build/pieces.onnx examples/points.csv
	$(BIN)/reluc check examples/pieces.csv build/pieces.onnx

test: .venv/dev
	$(BIN)/pytest -q -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev
	$(BIN)/python benchmarks/run.py $(ONLY)
