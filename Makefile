PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# The editable install is a tree of links, as mypy needs, so a new file calls for new links.
EDITABLE := --config-settings editable_mode=strict --editable
SOURCE_FOLDERS := $(shell find kge tasks flows -type d -not -name __pycache__)
INSTALLED := build/installed
LINKED := build/linked

# Bytecode is compiled at first use and kept, or each of the tests' processes would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run test-quick test lint gpu-check reference constraints

install: $(INSTALLED) $(LINKED)

run: install
	$(BIN)/kgeflow run demo

test-quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow" tests/kge

# The slow files wait for servers enough to share a core.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --package kgeflow
	$(BIN)/lint-imports --no-cache --no-logo

# Installs nothing, since a GPU's machine may have no network. Without an install, it uses a link.
WITH_ENGINE = PYTHONPATH=$(CURDIR)/build/engine$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)
gpu-check:
	mkdir -p build/engine
	ln -sfn ../../kge build/engine/kgeflow
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(WITH_ENGINE)) benchmarks/gpu_check.py $(OPTIONS)

reference: install
	$(BIN)/python docs/reference/generate.py

# Pins what is installed now. A local version such as +cpu is dropped, so that any index has it.
constraints:
	{ echo "# The set that the tests pass on. Written by 'make constraints'."; \
	  $(BIN)/python -m pip list --format freeze --exclude kgeflow --exclude pip | sed 's/+.*//'; \
	} > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): $(BIN)/python pyproject.toml constraints.txt
	$(PIP) $(EDITABLE) '.[dev]'
	touch $@ $(LINKED)

$(LINKED): $(SOURCE_FOLDERS) | $(INSTALLED)
	$(PIP) --no-deps --no-build-isolation $(EDITABLE) .
	touch $@
