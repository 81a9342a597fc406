PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench install

demo: install
	$(BIN)/hail examples/allocate.json

test: install
	$(BIN)/pytest -n auto

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

# An editable install compiles nothing, and on a small cluster start-up is most of the time.
install: .venv/installed
	@$(BIN)/python -m compileall -q htools

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
