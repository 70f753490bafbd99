PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TEST_TOOLS := $(VENV)/.test-tools
PACKAGE := '.[tts,peers]'
PIP := $(BIN)/pip install --quiet --no-compile --editable

# Installing compiles nothing, so each module must keep its bytecode when it is first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint gpu-check

install: $(INSTALLED)

# On Linux, pip installs PyTorch with several gigabytes of CUDA libraries. With a TORCH_BACKEND, uv installs the build
# for this machine's GPU, or the CPU build if it has none. If uv cannot get that build, pip installs the default one.
install demo: TORCH_BACKEND ?= auto
UV_INSTALL = $(BIN)/pip install --quiet uv && \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend $(TORCH_BACKEND) --editable

$(INSTALLED): pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_BACKEND),$(UV_INSTALL) $(PACKAGE) ||) $(PIP) $(PACKAGE)
	touch $@

# NeMo imports these three, which are pure Python and run on 3.14, but declare an older one.
$(TEST_TOOLS): $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python \
		nv-one-logger-core nv-one-logger-training-telemetry nv-one-logger-pytorch-lightning-integration
	$(PIP) '.[tts,peers,nemo,deepspeed,tensorboard,wandb,dev]'
	touch $@

# The report is opened only where there is a desktop to open it on.
demo: install
	$(BIN)/causalturn demo
	$(BIN)/causalturn run quickstart --out runs/quickstart
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ] || [ "$$(uname)" = Darwin ]; then \
		$(BIN)/python -m webbrowser -t "file://$(CURDIR)/runs/quickstart/report.html"; fi

test: $(TEST_TOOLS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(TEST_TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# On a host with its own environment: make gpu-check GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
GPU_OUTPUT ?= runs/gpu-check
gpu-check: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(TEST_TOOLS))
	$(GPU_PYTHON) benchmarks/gpu_check.py $(GPU_OUTPUT)
