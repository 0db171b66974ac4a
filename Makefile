PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(PYTHON_VERSION)),python$(PYTHON_VERSION),python3)
BIN := .venv/bin
# The stamps of the development install, and of the runtime dependencies alone.
READY := .venv/.ready
RUNTIME_READY := .venv/.runtime-ready

ifneq ($(wildcard $(BIN)/pip),)
VENV_PYTHON := $(BIN)/python
REMEDY := delete .venv, which has another version
else
VENV_PYTHON := $(PYTHON)
REMEDY := install it, or set PYTHON to its path
endif
HAS_REQUIRED_PYTHON = $(filter $(PYTHON_VERSION).%,$(shell $(VENV_PYTHON) --version 2>/dev/null || true))

# Runs `pip install $(1)` in .venv, and writes the stamp.
# mmengine depends on opencv-python, which requires libGL, so it is replaced with the headless build.
define install_packages
$(if $(HAS_REQUIRED_PYTHON),,$(error dpobs needs Python $(PYTHON_VERSION); $(REMEDY)))
test -x $(BIN)/pip || $(PYTHON) -m venv .venv
$(BIN)/pip install $(1)
$(BIN)/pip uninstall --yes opencv-python opencv-python-headless
$(BIN)/pip install --no-deps opencv-python-headless
touch $@
endef

.PHONY: setup demo test lint

setup: $(READY)

$(READY): setup.cfg
	$(call install_packages,--editable '.[dev]')

# The demo imports a small fraction of the installed modules, so they are compiled on import.
$(RUNTIME_READY): setup.cfg
	$(call install_packages,--no-compile --editable .)

demo: $(or $(wildcard $(READY)),$(RUNTIME_READY))
	$(BIN)/dpobs demo

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
