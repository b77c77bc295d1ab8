PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest

demo: .venv/installed
	$(BIN)/octlearn demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The floors in pyproject.toml, in an environment of their own. The test tools have no floors, and come second.
test-lowest: .venv/installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --extra torch pyproject.toml --output-file .venv/lowest/floors.txt
	$(BIN)/uv pip install --quiet --python .venv/lowest --constraint .venv/lowest/floors.txt --editable '.[dev,torch]'
	$(BIN)/uv pip install --quiet --python .venv/lowest --no-deps 'oct-converter>=0.7,<0.8'
	.venv/lowest/bin/pytest

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# oct-converter asks for opencv-python, which would overwrite the headless build and needs a display library.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev,torch]'
	$(BIN)/pip install --quiet --no-deps 'oct-converter>=0.7,<0.8'
	touch $@
