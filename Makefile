# Each target builds .venv first if it is missing, or older than pyproject.toml.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: demo test lint venv

demo: venv
	$(BIN)/retinode demo $(ARGS)

# Two processes share the cores, so PyTorch's idle threads must sleep rather than spin.
test: venv
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: venv
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

venv: .venv/installed

.venv/installed: pyproject.toml
	$(if $(PYTHON),,$(error Python 3.11 or later was not found; name yours with PYTHON=/path/to/python))
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time takes a few minutes, mostly for PyTorch."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	touch $@
