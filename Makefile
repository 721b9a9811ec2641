# Needs only Python 3.11 or later, and uses a C compiler if there is one. Everything else goes into .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Each job of an audit starts Python anew, and should not compile the package each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format

demo: .venv/demo
	.venv/bin/reprokit audit config/config.yaml

test: .venv/test
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/snakefmt --check Snakefile workflow examples
	.venv/bin/lint-imports

format: .venv/lint
	.venv/bin/ruff check --fix-only .
	.venv/bin/ruff format .
	.venv/bin/snakefmt Snakefile workflow examples

# Without bytecode, each start of Snakemake takes three times as long.
INSTALL = .venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

.venv/demo: pyproject.toml $(wildcard src/native/*) | .venv/bin/uv
	$(INSTALL) --reinstall-package reprokit --editable ".[mpich]"
	touch $@

.venv/test .venv/lint: .venv/demo
	$(INSTALL) --editable ".[mpich,all]" --group $(@F)
	touch $@
