# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: run test lint corpus bench

run: .venv/.base
	$(BIN)/tensorplan demo

test: .venv/.dev
	$(BIN)/pytest -q -n logical --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

corpus: .venv/.dev
	$(BIN)/python -m corpus.fetch
	$(BIN)/pytest -q tests/corpus

bench: .venv/.bench .venv/.peers
	$(BIN)/python -m corpus.fetch
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[all,$*]'
	touch $@

# The backends of sentence-transformers pin an older transformers and Hub client than ours. They get an
# environment apart, and are installed last.
.venv/.peers: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/pip install -q -e '.[raw]' scikit-image torch==2.13.0
	.venv/peers/bin/pip install -q 'sentence-transformers<6' 'optimum-onnx[onnxruntime]' 'optimum-intel[openvino]<2' 'transformers<5' nncf
	touch $@
