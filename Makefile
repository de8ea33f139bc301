# ONNX Runtime has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
FLOORS_PYTHON ?= python3.13
BIN := .venv/bin
FLOORS_UV := VIRTUAL_ENV=.venv-floors .venv-floors/bin/uv --system-certs
# The tests of a file stay together, since they share servers and clusters.
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
BIOME := npx --yes @biomejs/biome@2.6.13

.PHONY: demo test test-quick test-floors lint

demo: .venv/installed
	$(BIN)/qbench demo $(JUPYTER_OPTIONS)

test: .venv/installed-for-development
	$(BIN)/pytest $(IN_PARALLEL)

test-quick: .venv/installed-for-development
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow and not browser'

# The tests again, with Python and every dependency at the oldest version that pyproject.toml allows.
test-floors: .venv-floors/installed
	.venv-floors/bin/pytest $(IN_PARALLEL) $(PYTEST_OPTIONS)

lint: .venv/installed-for-development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-for-development: .venv/installed
	$(BIN)/pip install --editable '.[test,lint]'
	touch $@

# The floors are constraints, so that the tools of the tests cannot raise them.
.venv-floors/installed: pyproject.toml
	$(FLOORS_PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/pip install uv
	$(FLOORS_UV) pip compile pyproject.toml --extra dask --resolution lowest-direct --no-deps -o .venv-floors/floors.txt
	$(FLOORS_UV) pip install --constraints .venv-floors/floors.txt --editable '.[test]'
	touch $@
