# A line that starts with ## describes the target below it, for `make help`.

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
	test_all_reduce test_group test_communicator calls/test_mailbox calls/test_messages health/test_recorder))
BUILT_FROM := pyproject.toml setup.py $(wildcard $(NATIVE)/*)
LAYERS := client server runtime collective storage cluster core
COMMA := ,
KUBERNETES := 1.34
IMAGES := build/images
PYTHONS := $(foreach version,3.11 3.12 3.13,build/python$(version)/installed)
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

.PHONY: demo test test-hosts test-peers test-apiserver test-buckets test-kubernetes test-sanitized
.PHONY: test-slow test-seeds test-large test-install test-packaging chaos fuzz simulate lint bench proto
.PHONY: test-gpu test-fake-gpu test-ecosystem compile-aarch64 reference tree bytecode clean help

## Three workers elect a leader, all-reduce, lose their leader and carry on (the default)
demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

## The quick tests, with the README's and the tutorial's examples
test: $(VENV)/extra-test bytecode
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

## The other examples, the longer tests, and more transports
test-slow: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m 'slow and not seeds' -n 4 $(ARGS)

## The random tests of views, traces, passes and membership, with more seeds
test-seeds: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m seeds -n 2 $(ARGS)

## 32 ranks, and arrays of over 2 GiB (needs 8 GiB of memory)
test-large: $(VENV)/extra-test bytecode
	$(BIN)/pytest -m large $(ARGS)

## Devices and collectives on a real GPU, which it fails without (installs CuPy and torch)
test-gpu: $(VENV)/extra-test $(VENV)/extra-cuda $(VENV)/extra-torch bytecode
	$(BIN)/pytest -m gpu --gpu real $(ARGS)

## The same tests on a fake CuPy, whose arrays NumPy cannot read (installs torch)
test-fake-gpu: $(VENV)/extra-test $(VENV)/extra-bench bytecode
	$(BIN)/pytest -m gpu --gpu fake -n 3 --dist loadfile $(ARGS)

## SciPy and scikit-learn on a worker's tensors, against NumPy
test-ecosystem: $(VENV)/extra-test bytecode
	$(BIN)/python -m tests.ecosystem $(ARGS)

## Groups, partitions and host names across network namespaces (root, iproute2, nftables; installs torch)
test-hosts: $(VENV)/extra-test $(VENV)/extra-bench bytecode
	$(BIN)/pytest -m root -n 2 --dist loadfile $(ARGS)

## Five real ranks through 1,000 faults in training and 200 in collectives (as test-hosts)
chaos: $(VENV)/extra-test $(VENV)/extra-bench bytecode
	$(BIN)/python -m tests.chaos $(ARGS)

## A million mutated inputs through each of our parsers
fuzz: $(VENV)/extra-test
	$(BIN)/python -m tests.fuzz $(ARGS)

## The election and membership through 10,000 seeded runs, then clusters of up to 256
simulate: $(VENV)/extra-test
	$(BIN)/python -m tests.simulation $(ARGS)

## torchrun, mpirun, Hydra and the torch backend (installs torch, Open MPI and MPICH)
test-peers: $(VENV)/extra-test $(VENV)/extra-bench build/mpich/installed
	$(BIN)/pytest -m 'peers and not root' -n 2 $(ARGS)

## The manifests and the Lease against a real kube-apiserver and etcd (micromamba)
test-apiserver: $(VENV)/extra-test $(VENV)/extra-kubernetes build/control-plane/installed
	PATH="$(CURDIR)/build/control-plane/bin:$$PATH" $(BIN)/pytest -m apiserver -n 3 --dist loadfile $(ARGS)

## s3:// against SeaweedFS, and gs:// against an emulator (micromamba)
test-buckets: $(VENV)/extra-test $(VENV)/extra-buckets build/seaweedfs/installed
	PATH="$(CURDIR)/build/seaweedfs/bin:$$PATH" $(BIN)/pytest -m buckets $(ARGS)

## A wheel, an sdist and a git URL installed into clean environments (git, micromamba)
test-install: $(VENV)/extra-test $(VENV)/extra-lint $(firstword $(PYTHONS))
	$(BIN)/pytest -m 'packaging and not matrix' -n 2 $(ARGS)

## test-install, Python 3.11 to 3.13, and beside TensorFlow and torch (git, micromamba)
test-packaging: $(VENV)/extra-test $(VENV)/extra-lint $(PYTHONS)
	$(BIN)/pytest -m packaging $(ARGS)

## The image and the manifests as real pods (docs/kubernetes.md lists what it needs)
test-kubernetes: $(VENV)/extra-test $(VENV)/extra-kubernetes build/control-plane/installed \
		build/coredns/installed $(IMAGES)/base.tar $(IMAGES)/builder.tar $(IMAGES)/wheels/downloaded
	PATH="$(CURDIR)/build/control-plane/bin:$(CURDIR)/build/coredns/bin:$$PATH" \
		tests/deploy/sandbox $(BIN)/pytest -m pods --capture=no --verbose $(ARGS)

# The instrumented core goes into a copy of the package, so that other tests keep the fast one.
## The engine's tests under AddressSanitizer and UBSan (gcc)
test-sanitized: $(VENV)/extra-test tree
	rm -rf $(SANITIZED) && cp -RL build/tree $(SANITIZED)
	$(CC) -fsanitize=address,undefined -fno-sanitize-recover=all $(COMPILE) \
		-o $$(echo $(SANITIZED)/ringleader/collective/engine/_native.*.so)
	export PYTHONPATH=$(CURDIR)/$(SANITIZED) PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)"; \
	$(BIN)/python -c 'from ringleader.collective.engine import _native; assert "sanitized" in _native.__file__' \
	&& $(BIN)/pytest $(NATIVE_TESTS) -k 'not grpc' -n 2 --capture=sys $(ARGS)

# This machine's Python headers serve any 64-bit Linux.
## Compile the native core for 64-bit Arm (gcc-aarch64-linux-gnu)
compile-aarch64: $(VENV)/installed
	@mkdir -p build
	aarch64-linux-gnu-gcc $(COMPILE) -o build/native-aarch64.so

## ruff, mypy --strict and the import layers
lint: $(VENV)/extra-lint tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --strict -p ringleader
	cd build/tree && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml

## The benchmarks of docs/performance.md (installs torch, torchft, TensorFlow, Open MPI and MPICH)
bench: $(VENV)/extra-bench bytecode build/tensorflow/installed build/mpich/installed \
		build/torchft/installed $(if $(filter gpu,$(ARGS)),$(VENV)/extra-cuda)
	$(BIN)/python -m benchmarks $(ARGS)

# Generated code refuses a protobuf older than its generator, so use none newer than our oldest.
## Regenerate proto/generated/ from the schemas
proto: build/protoc/installed tree
	build/protoc/bin/python -m grpc_tools.protoc -Iringleader/proto=proto \
		--python_out=build/tree --pyi_out=build/tree proto/*.proto

## Regenerate docs/reference.md and the snapshot of public signatures
reference: $(VENV)/installed
	$(BIN)/python -m tests.api.surface

# mypy, import-linter and protoc do not follow pyproject.toml's mapping of folders to packages.
## Link the source folders into build/tree, laid out as the installed package
tree:
	@rm -rf $(TREE) && mkdir -p $(TREE)
	@ln -s $(addprefix ../../../,$(filter-out %/__pycache__,$(wildcard api/*)) $(LAYERS)) $(TREE)
	@ln -s ../../../proto/generated $(TREE)/proto

# Under PYTHONDONTWRITEBYTECODE, every process that a test starts would otherwise compile them again.
## Compile the Python sources ahead of time
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q api proto tests/harness $(LAYERS)

## Remove the virtual environment and everything that was built
clean:
	rm -rf $(VENV) build *.egg-info collective/engine/*.so

## List these targets
help:
	@awk -F: 'text { printf "%-16s %s\n", $$1, text } { text = /^## / ? substr($$0, 4) : "" }' Makefile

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

build/torchft/installed: $(VENV)/extra-bench
	$(PYTHON) -m venv build/torchft
	build/torchft/bin/python -m pip install --quiet --no-deps torchft==0.2.0
	build/torchft/bin/python -m pip install --quiet 'opentelemetry-sdk==1.39.*' \
		'opentelemetry-exporter-otlp-proto-http==1.39.*'
	$(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))' \
		> $$(echo build/torchft/lib/python*/site-packages)/torch.pth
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
