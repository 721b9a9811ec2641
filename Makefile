# Needs only Python 3.11 or later, and uses a C compiler if there is one. Everything else goes into .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Each job of an audit starts Python anew, and should not compile the package each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest lint format bench

demo: .venv/demo
	.venv/bin/reprokit audit config/config.yaml

# Three at once even on two cores, since some tests mostly wait.
test: .venv/test
	.venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# The oldest version of each dependency that pyproject.toml allows, with the tests that read files.
test-lowest: .venv/demo
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv/lowest
	.venv/bin/uv pip install --quiet --python .venv/lowest --resolution lowest-direct \
	    --requirements pyproject.toml --extra all
	.venv/bin/uv pip install --quiet --python .venv/lowest hypothesis meshio pytest
	CI= PYTHONPATH=$(CURDIR)/src .venv/lowest/bin/python -m pytest -q tests/formats tests/core/mesh \
	    tests/core/ensemble tests/probes/layers/test_graphs.py --ignore tests/formats/test_mutations.py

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

# It also needs micromamba, and Debian's numdiff and time. The pairs take 14 GiB.
PAIRS ?= build/pairs
bench: .venv/bench .venv/bin/h5diff .venv/bin/cdo
	python benchmarks/diff.py $(PAIRS)
	python benchmarks/meshes.py $(PAIRS)
	python benchmarks/rounds.py
	python benchmarks/ensembles.py
	mpiexec -n 2 python benchmarks/job.py
	python benchmarks/probes.py

.venv/bin/h5diff: PACKAGE = hdf5=2.2
.venv/bin/cdo: PACKAGE = cdo
.venv/bin/h5diff .venv/bin/cdo: | .venv/bin/uv
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/$(@F) --channel conda-forge $(PACKAGE)
	ln -sf ../$(@F)/bin/$(@F) $@

INSTALL = .venv/bin/uv pip install --quiet --python .venv/bin/python

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

# Without bytecode, each start of Snakemake takes three times as long.
.venv/demo: pyproject.toml $(wildcard src/native/* src/trace/*) | .venv/bin/uv
	$(INSTALL) --compile-bytecode --reinstall-package reprokit --editable ".[mpich]"
	touch $@

.venv/test .venv/lint .venv/bench: .venv/demo
	$(INSTALL) --editable ".[mpich,all]" --group $(@F)
	touch $@
