PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test sweep lint docs benchmark ptx

demo: $(VENV)/.with-examples
	$(BIN)/python examples/hologram.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8

sweep: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -m sweep

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.with-test
	$(BIN)/python -m docs.reference

benchmark: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks.cpu

# It pins JAX and needs Python 3.12, so it has an environment of its own.
ptx:
	$(MAKE) VENV=.venv-ptx .venv-ptx/.with-ptx
	.venv-ptx/bin/python -m benchmarks.ptx

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
