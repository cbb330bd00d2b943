PYTHON ?= python3
BIN := .venv/bin

# Or pytest would rewrite every test's assertions again in each of its processes, on every run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint check lowest bench screenshots pins

demo: .venv/app.stamp
	$(BIN)/k2tui demo

test: .venv/dev.stamp
	$(BIN)/pytest -n 4

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

check: lint test

# The tests again, with each dependency at the lower bound that pyproject.toml gives it.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/>=/==/g; /^dependencies =/,/^dev =/p' pyproject.toml \
		| grep -oE '[a-z0-9-]+==[0-9.]+' > .venv-lowest/bounds.txt
	grep -E '^(pytest|hypothesis|syrupy)' constraints.txt >> .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check -c .venv-lowest/bounds.txt -e '.[dev]'
	.venv-lowest/bin/pytest -n 4

bench: .venv/dev.stamp
	$(BIN)/python -m tests.benchmarks

screenshots: .venv/dev.stamp
	$(BIN)/python -m tests.screenshots

# cryptography is left unpinned on Intel Macs, where pyproject.toml asks for an older one.
pins: .venv/dev.stamp
	$(BIN)/pip list --format=freeze --exclude k2tui --exclude pip --exclude setuptools \
		| sed "/^cryptography==/s/$$/; sys_platform != 'darwin' or platform_machine != 'x86_64'/" > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# pip compiles only what it copies, and PYTHONDONTWRITEBYTECODE would leave every start to do so.
.venv/app.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	$(BIN)/python -m compileall -q k2tui
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q k2tui
	touch $@ .venv/app.stamp
