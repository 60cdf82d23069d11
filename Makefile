PYTHON ?= python3
# One of cpu, rocm, migraphx. The three overwrite each other's files.
RUNTIME ?= cpu
BIN := .venv/bin

.PHONY: demo test test-slow test-gpu test-floors lint fuzz benchmark

demo: .venv/demo-$(RUNTIME)
	$(BIN)/convert export resnet50 --fp16

test: .venv/dev-$(RUNTIME)
	$(BIN)/pytest --numprocesses 2

test-slow: .venv/dev-$(RUNTIME)
	$(BIN)/pytest -m slow

test-gpu: .venv/dev-$(RUNTIME)
	$(BIN)/pytest -m gpu

# A second environment, inside the first, with the oldest release of every dependency.
test-floors: | $(BIN)/pip
	$(PYTHON) -m venv .venv/floors
	$(PYTHON) .ci/floors.py > .venv/floors/constraints.txt
	.venv/floors/bin/pip install --constraint .venv/floors/constraints.txt --editable '.[hub,tensorflow,ray,mlflow,accuracy,dev,cpu]'
	.venv/floors/bin/pytest --numprocesses 2

fuzz: .venv/dev-$(RUNTIME)
	$(BIN)/python -m tests.fuzz --graphs 5000 --torch 100 --keras 100

lint: .venv/dev-$(RUNTIME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev-$(RUNTIME)
	status=0; for name in pipeline batch audit fp16 exporters keras_memory rewrites accuracy sizes \
		evaluation long_graphs hard_models gpu_cost; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime-$(RUNTIME): | $(BIN)/pip
	rm -f .venv/runtime-*
	$(BIN)/pip uninstall --quiet --yes onnxruntime onnxruntime-rocm onnxruntime-migraphx 2>/dev/null
	touch $@

.venv/demo-$(RUNTIME): pyproject.toml .venv/runtime-$(RUNTIME)
	$(BIN)/pip install --editable '.[torch,$(RUNTIME)]'
	touch $@

.venv/dev-$(RUNTIME): pyproject.toml .venv/runtime-$(RUNTIME)
	$(BIN)/pip install --editable '.[hub,tensorflow,ray,mlflow,accuracy,dev,$(RUNTIME)]'
	touch $@
