PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/base
	$(BIN)/fastac run aliased-tiger --critic asymmetric,symmetric --seeds 8 -o demo.h5 --overwrite

test: .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/dev build/packages
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=build/packages $(BIN)/lint-imports

# The interpreter is run, not only looked up, because a version manager's shim may have no target.
.venv/base: pyproject.toml .python-version
	@if $(PYTHON) -c "" 2>/dev/null; then $(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv; \
	else echo "$(PYTHON) was not found: install Python $(PYTHON_VERSION), or uv (pip install uv), which downloads it." >&2; exit 1; fi
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[all]" --group dev
	touch $@

# cli/ and bench/ install under other names, which the checkers find through these links.
build/packages:
	mkdir -p $@
	ln -s ../../fastac $@/fastac
	ln -s ../../cli $@/fastac_cli
	ln -s ../../bench $@/fastac_bench
