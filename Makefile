PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TREE := build/tree/ringleader
LAYERS := client server runtime collective cluster core

.PHONY: demo test lint bench proto tree clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/extra-test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/extra-lint tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --strict -p ringleader
	cd build/tree && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml

bench: $(VENV)/extra-bench build/tensorflow/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Generated code refuses a protobuf older than its generator, so use the oldest that we support.
proto: build/protoc/installed tree
	build/protoc/bin/python -m grpc_tools.protoc -Iringleader/proto=proto \
		--python_out=build/tree --pyi_out=build/tree proto/*.proto

# mypy, import-linter and protoc do not follow pyproject.toml's mapping of folders to packages.
tree:
	@rm -rf $(TREE) && mkdir -p $(TREE)
	@ln -s $(addprefix ../../../,$(filter-out %/__pycache__,$(wildcard api/*)) $(LAYERS)) $(TREE)
	@ln -s ../../../proto/generated $(TREE)/proto

clean:
	rm -rf $(VENV) build *.egg-info collective/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(wildcard collective/native/*) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/extra-%: $(VENV)/installed
	$(INSTALL) --editable '.[$*]'
	@touch $@

build/tensorflow/installed:
	$(PYTHON) -m venv build/tensorflow
	build/tensorflow/bin/python -m pip install --quiet tensorflow-cpu
	@touch $@

build/protoc/installed:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	@touch $@
