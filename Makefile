PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/qbench demo $(JUPYTER_OPTIONS)

test: .venv/installed-for-development
	$(BIN)/pytest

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
