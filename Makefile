# `make demo` and `make test` each set up all that they need, in .venv and .tools.
PYTHON ?= python3.14
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
CONDA := $(shell command -v micromamba || command -v conda)
# TorchRec asks for FBGEMM's CUDA build, which needs an NVIDIA driver. Without one, use the CPU build.
FBGEMM := $(shell nvidia-smi -L >/dev/null 2>&1 || echo ./packaging/fbgemm-cpu)

.PHONY: demo test test-cluster lint install java s3

demo: install
	$(BIN)/footfall demo

test: lint s3
	$(PYTEST) -m "not cluster_fault"

test-cluster: install s3
	$(PYTEST) -m cluster_fault tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: java .venv/installed

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || { \
	  echo "Java 17 or newer was not found. Install it (Debian: openjdk-17-jre-headless), or set JAVA_HOME."; exit 1; }

.venv/installed: pyproject.toml packaging/fbgemm-cpu/pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null || { \
	  echo "Python 3.14 was not found. Install it, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv .venv || { echo "Python cannot make a venv. On Debian, install python3.14-venv."; exit 1; }
	$(BIN)/pip install --quiet torch==2.14.1 $(FBGEMM) --editable '.[dev]'
	@touch $@

# The S3 server that the storage tests run against.
s3:
ifeq ($(CONDA),)
	@echo "Neither micromamba nor conda was found, so the S3 tests run only if SeaweedFS's weed is on the PATH."
else
	@test -x .tools/bin/weed || $(CONDA) create --yes --quiet --prefix $(CURDIR)/.tools -c conda-forge seaweedfs
endif
