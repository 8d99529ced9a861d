PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo install test gpu-check lint

demo: install
	$(BIN)/python train.py

install: $(VENV)/.installed

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# It installs nothing, since a GPU node often has no network. Without .venv, it uses the active environment.
GPU_PYTHON := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
gpu-check:
	@$(GPU_PYTHON) -c "import sys; from gipl.nn.gpu_faults import cuda_fault; sys.exit(cuda_fault())"
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m pytest -m gpu tests/test_gpu.py
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m benchmarks.gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
