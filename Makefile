PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TREE := build/tree/ringleader
SANITIZED := build/sanitized
NATIVE := collective/engine/native
INCLUDES := import numpy, sysconfig; print("-I", numpy.get_include(), "-I", sysconfig.get_path("include"))
COMPILE = -shared -fPIC -g -O2 -std=gnu11 -Wall -Werror $$($(BIN)/python -c '$(INCLUDES)') $(NATIVE)/*.c -lm
NATIVE_TESTS := tests/collective/engine tests/collective/operations tests/fuzz \
	$(addprefix tests/collective/,$(addsuffix .py, \
	test_all_reduce test_group test_communicator test_mailbox test_messages health/test_recorder))
BUILT_FROM := pyproject.toml setup.py $(wildcard $(NATIVE)/*)
LAYERS := client server runtime collective storage cluster core
COMMA := ,
KUBERNETES := 1.34
IMAGES := build/images
PYTHONS := $(foreach version,3.11 3.12 3.13,build/python$(version)/installed)
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

.PHONY: demo test test-hosts test-peers test-apiserver test-buckets test-kubernetes test-sanitized
.PHONY: test-slow test-large test-install test-packaging chaos fuzz simulate lint bench proto
.PHONY: test-ecosystem compile-aarch64 reference tree bytecode clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/extra-test bytecode
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-slow: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m slow -n 3 $(ARGS)

test-large: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m large $(ARGS)

test-ecosystem: $(VENV)/extra-test bytecode
	$(BIN)/python -m tests.ecosystem $(ARGS)

# Needs root, iproute2 and nftables, as chaos does.
test-hosts: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m root $(ARGS)

chaos: $(VENV)/extra-test bytecode
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(VENV)/extra-test
	$(BIN)/python -m tests.fuzz $(ARGS)

simulate: $(VENV)/extra-test
	$(BIN)/python -m tests.simulation $(ARGS)

test-peers: $(VENV)/extra-test $(VENV)/extra-bench build/mpich/installed
	$(BIN)/pytest -m peers $(ARGS)

# Needs micromamba.
test-apiserver: $(VENV)/extra-test $(VENV)/extra-kubernetes build/control-plane/installed
	PATH="$(CURDIR)/build/control-plane/bin:$$PATH" $(BIN)/pytest -m apiserver $(ARGS)

# Needs micromamba.
test-buckets: $(VENV)/extra-test $(VENV)/extra-buckets build/seaweedfs/installed
	PATH="$(CURDIR)/build/seaweedfs/bin:$$PATH" $(BIN)/pytest -m buckets $(ARGS)

# Needs git and micromamba, as test-packaging does.
test-install: $(VENV)/extra-test $(VENV)/extra-lint $(firstword $(PYTHONS))
	$(BIN)/pytest -m 'packaging and not matrix' $(ARGS)

test-packaging: $(VENV)/extra-test $(VENV)/extra-lint $(PYTHONS)
	$(BIN)/pytest -m packaging $(ARGS)

# Needs root, cgroup v1, micromamba and the Debian packages in docs/kubernetes.md.
test-kubernetes: $(VENV)/extra-test $(VENV)/extra-kubernetes build/control-plane/installed \
		build/coredns/installed $(IMAGES)/base.tar $(IMAGES)/builder.tar $(IMAGES)/wheels/downloaded
	PATH="$(CURDIR)/build/control-plane/bin:$(CURDIR)/build/coredns/bin:$$PATH" \
		tests/deploy/sandbox $(BIN)/pytest -m pods --capture=no --verbose $(ARGS)

# Builds the native core with AddressSanitizer and UBSan, into a copy of the package.
test-sanitized: $(VENV)/extra-test tree
	rm -rf $(SANITIZED) && cp -RL build/tree $(SANITIZED)
	$(CC) -fsanitize=address,undefined -fno-sanitize-recover=all $(COMPILE) \
		-o $$(echo $(SANITIZED)/ringleader/collective/engine/_native.*.so)
	export PYTHONPATH=$(CURDIR)/$(SANITIZED) PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)"; \
	$(BIN)/python -c 'from ringleader.collective.engine import _native; assert "sanitized" in _native.__file__' \
	&& $(BIN)/pytest $(NATIVE_TESTS) -k 'not grpc' --capture=sys $(ARGS)

# Needs a cross compiler, such as Debian's gcc-aarch64-linux-gnu. It borrows this machine's Python
# headers, which serve any 64-bit Linux.
compile-aarch64: $(VENV)/installed
	@mkdir -p build
	aarch64-linux-gnu-gcc $(COMPILE) -o build/native-aarch64.so

lint: $(VENV)/extra-lint tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --strict -p ringleader
	cd build/tree && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml

bench: $(VENV)/extra-bench bytecode build/tensorflow/installed build/mpich/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Generated code refuses a protobuf older than its generator, so use none newer than our oldest.
proto: build/protoc/installed tree
	build/protoc/bin/python -m grpc_tools.protoc -Iringleader/proto=proto \
		--python_out=build/tree --pyi_out=build/tree proto/*.proto

# The snapshot of the public signatures and flags, and the manual's page of them.
reference: $(VENV)/installed
	$(BIN)/python -m tests.api.surface

# mypy, import-linter and protoc do not follow pyproject.toml's mapping of folders to packages.
tree:
	@rm -rf $(TREE) && mkdir -p $(TREE)
	@ln -s $(addprefix ../../../,$(filter-out %/__pycache__,$(wildcard api/*)) $(LAYERS)) $(TREE)
	@ln -s ../../../proto/generated $(TREE)/proto

# As pip would for a wheel. Under PYTHONDONTWRITEBYTECODE, every process would compile it all again.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q api proto tests/harness $(LAYERS)

clean:
	rm -rf $(VENV) build *.egg-info collective/engine/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

# Name several as extra-a,b to install them in one go: each run of pip builds the native core again.
$(VENV)/extra-%: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $(VENV)/installed $(VENV)/extra-$(subst $(COMMA), $(VENV)/extra-,$*)

build/tensorflow/installed:
	$(PYTHON) -m venv build/tensorflow
	build/tensorflow/bin/python -m pip install --quiet tensorflow-cpu
	@touch $@

build/mpich/installed:
	$(PYTHON) -m venv build/mpich
	build/mpich/bin/python -m pip install --quiet mpich mpi4py numpy
	@touch $@

build/protoc/installed:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	@touch $@

build/control-plane/installed:
	$(CONDA) $(CURDIR)/$(@D) kubernetes-server=$(KUBERNETES) kubernetes-client=$(KUBERNETES) etcd
	@touch $@

build/python%/installed:
	$(CONDA) $(CURDIR)/$(@D) python=$*
	@touch $@

build/seaweedfs/installed:
	$(CONDA) $(CURDIR)/$(@D) seaweedfs
	@touch $@

build/coredns/installed:
	$(CONDA) $(CURDIR)/$(@D) coredns
	@touch $@

# Stand-ins for the Dockerfile's two base images, so that the tests need no image registry.
$(IMAGES)/base.tar: PACKAGES := python3,libstdc++6
$(IMAGES)/builder.tar: PACKAGES := python3-dev,python3-venv,gcc,libc6-dev
$(IMAGES)/%.tar:
	@mkdir -p $(@D)
	mmdebstrap --quiet --variant=essential --include=$(PACKAGES) --format=tar bookworm $@.part
	@mv $@.part $@

$(IMAGES)/wheels/downloaded: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --dest $(@D) \
		--python-version 3.11 --only-binary :all: '.[kubernetes,storage]' setuptools
	@touch $@
