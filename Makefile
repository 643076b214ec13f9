PYTHON ?= python3
OLDER_PYTHON ?= python3.11
LIGHTNING_PYTHON ?= python3.14
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint accuracy device-suite api bench wheel

demo: .venv/installed
	$(BIN)/qloom train digits

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: .venv/installed
	$(BIN)/pytest -m accuracy -s

device-suite: .venv/installed
	$(BIN)/pytest -m device_suite -s

api: .venv/installed
	$(BIN)/python docs/generate_api.py

bench: .venv/peers-installed .venv-older/installed .venv-lightning/installed
	$(BIN)/python -m benchmarks $(ARGS)

wheel: .venv/installed
	$(BIN)/python .ci/check_wheel.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/peers-installed: .venv/installed benchmarks/requirements.txt
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --requirement benchmarks/requirements.txt
	touch $@

# MindQuantum has no build past Python 3.11. Qulacs, VQNet and mps-to-circuit have none for 3.15.
.venv-older/installed: benchmarks/requirements-older.txt
	$(OLDER_PYTHON) -m venv .venv-older
	.venv-older/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

# PennyLane Lightning has no build for Python 3.15.
.venv-lightning/installed: benchmarks/requirements-lightning.txt
	$(LIGHTNING_PYTHON) -m venv .venv-lightning
	.venv-lightning/bin/python $(PIP_INSTALL) --requirement $<
	touch $@
