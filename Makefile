PYTHON ?= python3
SEEDS ?= 0:2000
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-programs test-dask test-torch fuzz lint lint-page docs install clean

demo: $(INSTALLED)
	@$(BIN)/python -m tpu_opt.examples.transformer_block

# One worker takes a whole file, so that lit runs once.
test: $(INSTALLED)-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -m 'not slow'

# The tests that take some seconds each. CI runs them too.
test-slow: $(INSTALLED)-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 -m slow

# Whole programs through JAX.
test-programs: $(INSTALLED)-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 tests/slow/complex_programs.py tests/slow/expert_layers.py \
		tests/slow/export_ops.py tests/slow/pallas_read_back.py tests/slow/sharded_exports.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest tests/slow/simulated_jax.py

# Starting a cluster takes too long for `make test`.
test-dask: $(INSTALLED)-dev
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dask]'
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest tests/slow/dask_cluster.py

# PyTorch is large, and slow to import.
test-torch: $(INSTALLED)-dev
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[torch]'
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest tests/slow/torch_modules.py tests/slow/torch_training.py \
		'tests/unit/test_docs_commands.py::test_page[cost-a-model.md]'

# The property tests, on many more seeds than `make test` takes.
fuzz: $(INSTALLED)-dev
	TPU_OPT_SEEDS=$(SEEDS) $(BIN)/python -m pytest --numprocesses=auto tests/unit/test_properties.py tests/unit/test_read_back.py \
		tests/unit/test_gathers.py tests/unit/test_fusion.py tests/unit/test_memory.py tests/unit/test_back_end.py tests/unit/test_spellings.py \
		tests/unit/test_arranging.py tests/unit/test_strips.py tests/unit/test_riding_sums.py

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# The report's scripts and style. This needs Node.js.
lint-page:
	npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings

# The tables that come from the code, and the output of each command.
docs: $(INSTALLED)-dev
	$(BIN)/python docs/generate.py
	$(BIN)/python docs/commands.py refresh

install: $(INSTALLED)-dev

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

$(INSTALLED)-dev: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

clean:
	rm -rf .venv build dist *.egg-info .pytest_cache .ruff_cache .hypothesis
