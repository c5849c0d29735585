# Each target first creates .venv and installs into it what it needs, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
MANIFESTS := constraints.txt pyproject.toml $(wildcard plugins/*/pyproject.toml)
# pip fetches torch, since it honours the index that a user has set up for their kind of build. uv is faster at the rest.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
# The tests run side by side, so each gets one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest

.PHONY: quickstart install install-dev test test-slow lint docs bench

quickstart: install
	$(BIN)/evoh run quickstart

install: .venv/.installed
install-dev: .venv/.installed-dev

test: install-dev
	$(PYTEST) --numprocesses 2 --dist worksteal

test-slow: install-dev
	$(PYTEST) -m slow --numprocesses 2 --dist loadfile

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev
	$(BIN)/mkdocs build --strict

bench: install-dev
	$(BIN)/pytest benchmarks -m '' --capture no

.venv/.installed: $(MANIFESTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv torch
	$(INSTALL) --editable '.[train]'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable '.[all,dev]' --editable plugins/twx
	touch $@
