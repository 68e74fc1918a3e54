PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

DEVICE ?= auto
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: run lab validate test test-slow test-npu test-all test-versions lint

run: $(VENV)/has-nbkit
	$(BIN)/nbkit install
	$(BIN)/nbkit check
	$(BIN)/nbkit train --dataset demo --preset fast

# In a notebook, `!python` is the first one on the server's PATH.
lab: export PATH := $(abspath $(BIN)):$(PATH)
lab: $(VENV)/has-lab
	$(BIN)/jupyter lab $(LAB_OPTIONS) --notebook-dir . notebooks/01_install.ipynb

validate: $(VENV)/has-nbkit
	$(BIN)/nbkit install --device $(DEVICE)
	$(BIN)/nbkit validate --device $(DEVICE) $(VALIDATE_OPTIONS)

# The workers share the cores, so a thread that waits must sleep.
test test-slow test-npu test-versions: export OMP_WAIT_POLICY ?= passive
test test-slow test-npu test-versions lint: export NBKIT_INDEX ?= pip

test: $(VENV)/has-tools
	$(BIN)/nbkit install
	$(PYTEST) -m "not slow and not long" $(TEST_OPTIONS)

# The GPU tests run twice on the mock GPUs: as they are, and with cuda as torch's default device.
test-slow: $(VENV)/has-tools
	$(BIN)/nbkit install
	$(PYTEST) -m "slow and not long" $(TEST_OPTIONS)
	PYTHONPATH=$(CURDIR)/tests/mock_cuda $(PYTEST) -m "gpu and not long" $(TEST_OPTIONS)
	PYTHONPATH=$(CURDIR)/tests/mock_cuda MOCK_CUDA_DEFAULT=1 MOCK_CUDA_KERNELS=cpu \
		$(PYTEST) -m "gpu and not long" $(TEST_OPTIONS)

# Huawei's real torch_npu, over a mock CANN.
test-npu: $(VENV)/has-tools
	$(BIN)/nbkit install
	$(BIN)/python tests/mock_cann/run.py $(PYTEST) tests/npu $(TEST_OPTIONS)

test-all: export NBKIT_TEST_EXAMPLES ?= 40
test-all: test test-slow test-npu

SIMULATED := mock or emulated or sse2 or avx2 or aarch64 or hip64

# Only the files that hold such a test are collected: these environments lack the other tools.
test-versions: $(VENV)/oldest/has-torch $(VENV)/newest/has-torch
	for bin in $(abspath $(^:has-torch=bin)); do \
		PATH="$$bin:$$PATH" python -m pytest --numprocesses 2 --dist loadfile \
			-m "versions and not gpu" -k "not ($(SIMULATED))" $(TEST_OPTIONS) \
			$$(grep -rl --include "test_*.py" mark.versions tests) || exit; \
	done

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

$(VENV)/%/has-torch: setup.cfg tests/versions/make_environment
	PYTHON=$(PYTHON) tests/versions/make_environment $* $(@D)
	touch $@
