# The system's own Python, because the tests run .venv's libraries with it as other users.
PYTHON ?= $(or $(shell packaging/common/interpreter -c 'import sys; print(sys.executable)'),python3)
BIN := .venv/bin

.PHONY: run demo test pytest unit test-packaging test-vm test-wide vm bench lint format generate deb rpm prepare prepare-vm venv

run:
	@exec scripts/shmguard run $(ARGS)

demo:
	@exec scripts/demo

test: prepare
	$(MAKE) --jobs=2 lint pytest

# Tests wait as much as they compute, so it takes five workers to fill two cores.
pytest:
	$(BIN)/pytest -n 5 --dist worksteal --ignore tests/system/packaging $(ARGS)

unit: venv
	$(BIN)/pytest -n 2 tests/unit $(ARGS)

test-packaging: prepare
	$(BIN)/pytest -n 2 --dist loadfile tests/system/packaging $(ARGS)

# A guest can use only one core, so two guests share the tests.
test-vm: prepare-vm
	$(BIN)/pytest -n 2 --dist loadgroup tests/vm $(ARGS)

test-wide: prepare prepare-vm
	$(BIN)/pytest tests/wide $(ARGS)

vm: prepare-vm
	@PYTHONPATH=tests exec $(BIN)/python -m support.vm up

bench: prepare prepare-vm
	PYTHONPATH=tests $(BIN)/python bench/run.py $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy packaging/common packaging/deb packaging/rpm
	$(BIN)/lint-imports --no-cache

format: venv
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# The journal catalog and the tables of docs/incidents.md, from daemon/shmguard/data/kinds.yaml,
# the plain Kubernetes manifests, from the Helm chart, and the runbook that the daemon serves.
generate: venv
	PYTHONPATH=daemon $(BIN)/python scripts/generate.py
	PYTHONPATH=tests $(BIN)/python scripts/manifests.py
	$(BIN)/python scripts/runbook.py

# The man page is made from the commands, so the build imports them and their libraries.
deb rpm: build/libraries
	PYTHONPATH=daemon:build/libraries:packaging/common $(PYTHON) packaging/$@/build_$@.py $(ARGS)

# What the packages carry. Not .venv, which needs a compiler. Without PEP 517, an older pip leaves
# out pyinotify's licence.
build/libraries: requirements/runtime.txt
	rm -rf $@ $@.new
	$(PYTHON) -m venv build/installer
	build/installer/bin/pip install --quiet --no-deps --no-compile --use-pep517 \
		--target $@.new --requirement $<
	mv $@.new $@

prepare:
	$(PYTHON) tests/prepare.py

prepare-vm:
	$(PYTHON) tests/prepare.py vm

venv: .venv/installed

.venv/installed: pyproject.toml requirements/dev.txt requirements/runtime.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements/dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
