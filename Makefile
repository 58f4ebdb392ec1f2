PYTHON ?= python3
BIN := .venv/bin
EXTRAS ?= dev
TORCH := torch==2.13.0
TORCH_CPU_INDEX := https://download.pytorch.org/whl/cpu
FORMAT_CSS := $(BIN)/css-beautify --indent-size 2 --end-with-newline
SERVING_TEST := tests/e2e/test_serving.py

# Tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo format lint test test-fast test-slow

setup: .venv/.ready

# PyPI's torch for Linux brings gigabytes of CUDA, so a machine with no GPU takes a CPU build:
# one that pip can find already, or else PyTorch's own.
.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
	  $(BIN)/pip install -q "$(TORCH)+cpu" 2>/dev/null || \
	  $(BIN)/pip install -q "$(TORCH)+cpu" --extra-index-url $(TORCH_CPU_INDEX); \
	fi
	$(BIN)/pip install -q "$(TORCH)" -e ".[$(EXTRAS)]"
	touch $@

demo: setup
	@$(BIN)/tracewheel demo $(if $(DATA),--data "$(DATA)") $(ARGS)

format: setup
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/djlint templates --reformat --quiet || $(BIN)/djlint templates --check
	$(FORMAT_CSS) --replace static/tracewheel.css

# The checks load Django's settings, and must not touch the user's own data.
lint: export TRACEWHEEL_HOME = $(CURDIR)/.venv/lint-home
lint: export DATABASE_URL =
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint templates --check
	$(FORMAT_CSS) static/tracewheel.css | diff static/tracewheel.css -
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/tracewheel manage makemigrations --check --dry-run

# The checks use one core, so the tests start beside them.
test: setup
	$(MAKE) --no-print-directory --jobs 2 lint test-fast

# One thread each, since two processes that both spin for every core slow each other many times.
test-fast: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --maxschedchunk 1 -m "not slow and not vllm" $(ARGS)

# Most tests on vLLM wait for it to start, which takes one core, so two of them run at once.
# The serving test puts a real model under load, and gets both cores.
test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --maxschedchunk 1 -m slow
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup -m vllm tests/e2e --ignore $(SERVING_TEST)
	$(BIN)/pytest -m vllm $(SERVING_TEST)

bench-%: setup
	@$(BIN)/python -m benchmarks.$(subst -,_,$*) $(if $(DATA),--data "$(DATA)") $(ARGS)
