PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run lab test lint

run: $(VENV)/has-nbkit
	$(BIN)/nbkit install
	$(BIN)/nbkit check
	$(BIN)/nbkit train --dataset demo --preset fast

lab: $(VENV)/has-lab
	$(BIN)/jupyter lab $(LAB_OPTIONS) --notebook-dir . notebooks/01_install.ipynb

# The workers share the cores, so a thread that waits must sleep.
test: export OMP_WAIT_POLICY ?= passive
test lint: export NBKIT_INDEX ?= pip

test: $(VENV)/has-tools
	$(BIN)/nbkit install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(TEST_OPTIONS)

lint: $(VENV)/has-tools
	$(BIN)/nbkit install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/has-nbkit: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-lab: $(VENV)/has-nbkit
	$(BIN)/python -m pip install --quiet --editable ".[notebook]" jupyterlab
	touch $@

$(VENV)/has-tools: $(VENV)/has-nbkit
	$(BIN)/python -m pip install --quiet --editable ".[notebook,dev]"
	touch $@
