PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The tests start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

BUILD_INPUTS := pyproject.toml setup.py constraints.txt $(shell find src/opwright/kernels/csrc -type f)

.PHONY: run test test-slow lint bench

# The first command finds a fault in a layer norm, and the last real bugs in Inductor. Exit code 1 says so.
run: $(VENV)/.installed
	$(BIN)/opwright verify examples/verify/layer_norm.py:Model examples/verify/layer_norm.py:ModelNew \
		--out build/results/verify || [ $$? -eq 1 ]
	$(BIN)/opwright run matmul normalize masked.mean batch_norm aten.replication_pad3d --depth quick --out build/results/cpu
	$(BIN)/opwright run softmax --impl examples/my_softmax.py:softmax --out build/results/softmax
	$(BIN)/opwright run remainder amin --backend inductor --check values --depth quick --out build/results/inductor || [ $$? -eq 1 ]

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal -q -m 'not slow'

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal -q -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/batching.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/rejection.py
	$(BIN)/python benchmarks/reports.py
	$(BIN)/python benchmarks/masked.py
	$(PIP) scikit-image
	$(BIN)/python benchmarks/quant.py
	$(BIN)/python benchmarks/quant_generation.py chat flan
	$(BIN)/python benchmarks/xla.py

$(VENV)/.installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

# ExecuTorch pins a torch of its own and much that is not needed here, so its dependencies are named by hand.
$(VENV)/.installed-dev: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev]' torchax ruamel.yaml tabulate pandas flatbuffers pyyaml
	$(PIP) --no-deps executorch torchao
	touch $(VENV)/.installed $@
