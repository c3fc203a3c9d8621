PYTHON ?= python3
LABS ?= 4
BIN := .venv/bin
READY := .venv/.ready
BENCH_READY := .venv/.bench-ready

.PHONY: test demo bench lint test-unit test-lab test-vm manifests
.NOTPARALLEL:

# CI may not leave the lab tests out: without root it fails there.
test: lint test-unit
	@if [ "$$(id -u)" = 0 ] || [ "$$CI" = true ]; then $(MAKE) --no-print-directory test-lab; \
	else echo "Left out: the lab tests, which need root. To run them: sudo make test-lab"; fi

demo: $(READY)
	@echo "Booting a throwaway Kubernetes cluster"
	@$(BIN)/python -m bench.demo

bench: $(BENCH_READY)
	$(BIN)/python -m bench $(BENCH)

lint: $(BENCH_READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m pytest --collect-only -qq tests/vm
	$(BIN)/python -m lab tool helm lint --strict --quiet manifests/chart
	$(BIN)/python -m lab tool actionlint .github/workflows/*.yaml

test-unit: $(READY)
	$(BIN)/python -m pytest tests/unit

test-lab: $(READY)
	$(BIN)/python -m lab test --labs $(LABS) tests/lab

test-vm: $(READY)
	$(BIN)/python -m lab.vm test

manifests: $(READY)
	$(BIN)/python -m lab.manifests

$(READY): requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
	  { echo "Python 3.11 or newer is missing: install it, or name it with PYTHON=..." >&2; exit 1; }
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv >/dev/null || \
	  { echo "Python's venv module is missing (Debian, Ubuntu: python3-venv)" >&2; exit 1; }
	@echo "Installing Python packages into .venv"
	@$(BIN)/pip install --quiet --require-hashes -r requirements/dev.txt
	@$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	@touch $@

$(BENCH_READY): $(READY) requirements/bench.txt
	@$(BIN)/pip install --quiet --require-hashes -r requirements/bench.txt
	@touch $@
