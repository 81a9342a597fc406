PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench deb install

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

# In a copy, since dpkg-buildpackage writes beside the source and all over debian/.
deb:
	set -e; build=$$(mktemp -d); trap 'rm -rf "$$build"' EXIT; mkdir -p "$$build/htools" dist; \
	cp -r LICENSE README.md CHANGELOG.md constraints.txt pyproject.toml debian docs examples htools "$$build/htools"; \
	(cd "$$build/htools" && dpkg-buildpackage --build=binary --no-sign); \
	rm -f dist/htools_*.deb; mv "$$build"/htools_*.deb dist
	@ls dist/htools_*.deb

# An editable install compiles nothing, and on a small cluster start-up is most of the time.
install: .venv/installed
	@$(BIN)/python -m compileall -q htools

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
