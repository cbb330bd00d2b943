PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check bench screenshots pins

demo: .venv/app.stamp
	$(BIN)/k2tui demo

test: .venv/dev.stamp
	$(BIN)/pytest -n 4

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

bench: .venv/dev.stamp
	$(BIN)/python -m tests.benchmarks

screenshots: .venv/dev.stamp
	$(BIN)/python -m tests.screenshots

pins: .venv/dev.stamp
	$(BIN)/pip list --format=freeze --exclude k2tui --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/app.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@ .venv/app.stamp
