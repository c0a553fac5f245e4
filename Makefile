# Every target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# An interpreter that has the original MegEngine 1.13, for `make parity`.
ORIGINAL ?= .originals/megengine/bin/python
# The same for MXNet 1.9.1.
MXNET ?= .originals/mxnet/bin/python
# Passed on to the demo script or to pytest, as in: make demo ARGS="--data photos"
ARGS ?=

BIN := $(VENV)/bin

.PHONY: demo test parity lint gpu-check

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_digits.py $(ARGS)

# A process for each core. The tests of threaded kernels size the pool themselves.
test: $(VENV)/has-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

parity: $(VENV)/has-dev $(filter .originals/%,$(ORIGINAL) $(MXNET)) .originals/packages \
		.originals/packages/gluon-ours .originals/packages/gluon-original
	PARITY_ORIGINAL="$(ORIGINAL)" PARITY_MXNET="$(MXNET)" PARITY_PACKAGES="$(CURDIR)/.originals/packages" \
		$(BIN)/python -m pytest tests/parity tests/checkpoints tests/dumped $(ARGS)

# It installs nothing, so that it runs with no network. First: pip install -e ".[cuda,vision,plot]" pytest torch
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-examples $(VENV)/has-dev: $(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --editable ".[$*]"
	@touch $@

.originals/%/bin/python:
	scripts/install_original.sh .originals/$* $*

# Programs written for MegEngine. Without --no-deps, pip could bring the original along.
.originals/packages: | $(BIN)/pip
	$(BIN)/pip install --quiet --target $@.partial colorama easydict loguru megfile pyyaml tabulate
	$(BIN)/pip install --quiet --target $@.partial --no-deps basecore==0.1.10 megdiffusion==0.0.2
	mv $@.partial $@

# Programs written for MXNet, once for each interpreter.
.originals/packages/gluon-ours: PIP = $(BIN)/pip
.originals/packages/gluon-ours: NEEDS = requests
.originals/packages/gluon-original: PIP = $(MXNET) -m pip
.originals/packages/gluon-original: NEEDS = numpy==1.23.5 'opencv-python-headless<4.9' tqdm
.originals/packages/gluon-%: | .originals/packages $(filter .originals/%,$(MXNET))
	$(PIP) install --quiet --target $@.partial $(NEEDS) matplotlib pandas pillow portalocker scipy yacs autocfg
	$(PIP) install --quiet --target $@.partial --no-deps gluoncv==0.10.5.post0 gluonnlp==0.10.0
	mv $@.partial $@
