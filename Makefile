PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
JOB ?= jobs/density.toml
BIN := .venv/bin

# cuda12 or cuda13 if the NVIDIA driver supports one of them, and otherwise nothing.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n \
	-e 's/.*CUDA[A-Z ]* Version: 12\..*/cuda12/p' -e 's/.*CUDA[A-Z ]* Version: 1[3-9]\..*/cuda13/p')
comma := ,
# Some GPU tests need most of its memory, so they run one at a time.
WORKERS ?= $(if $(CUDA),0,auto)

.PHONY: run test test-gpu lint bench

run: .venv/with-mpich
	$(BIN)/hpcmix run $(JOB)

bench: .venv/with-mpich
	$(BIN)/hpcmix bench

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile hpcmix.
test: .venv/with-test
	$(BIN)/python -m compileall -q hpcmix
	OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --maxprocesses 4 --dist worksteal

test-gpu: .venv/with-test
	$(BIN)/pytest -m gpu

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*$(if $(CUDA),$(comma)$(CUDA))]'
	@touch $@
