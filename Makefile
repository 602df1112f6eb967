PYTHON ?= python3
BIN := .venv/bin
FOLDERS := agents client experiments experts fusion jobs launcher tables topology
RELEASES := e9531f7 b63655f # 0.1 and 0.2

# The tests start hundreds of processes, and each would compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check docs bench links clean

demo: .venv/installed
	$(BIN)/peerfuse demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

check: .venv/installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.links $(BIN)/lint-imports --no-cache --no-logo

docs: .venv/installed-docs links
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open build/site/index.html; or, for its search, run $(BIN)/mkdocs serve"

bench: .venv/installed-dev .venv-flower/installed .venv-serving/installed
	$(BIN)/pip install --quiet --group bench
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(BIN)/python benchmarks/releases.py $(RELEASES)
	$(BIN)/python benchmarks/releases.py $(RELEASES) --busy 4
	$(BIN)/python benchmarks/faults.py
	$(BIN)/python benchmarks/load.py
	$(BIN)/python benchmarks/gateway.py
	$(BIN)/python benchmarks/forest.py $(DATA:%=--data-dir %)
	$(BIN)/python benchmarks/privacy.py $(DATA:%=--data-dir %)
	$(BIN)/python benchmarks/studies.py $(DATA:%=--data-dir %)

# Flower and MLServer pin other versions of our dependencies, so each gets an environment of its own.
.venv-serving/installed: .venv/installed-dev
	$(PYTHON) -m venv .venv-serving
	$(BIN)/pip --python .venv-serving install --quiet --no-compile --group serving "$$($(BIN)/pip freeze | grep ^scikit-learn=)"
	touch $@

.venv-flower/installed:
	$(PYTHON) -m venv .venv-flower
	.venv-flower/bin/pip install --quiet "flwr==1.42.*" "$$($(BIN)/pip freeze | grep ^scikit-learn=)"
	touch $@

# Type checkers can't follow the package-dir mapping, so give them the package as it is installed.
links:
	@rm -rf .links && mkdir -p .links/peerfuse
	@for path in api/*.py api/py.typed $(FOLDERS); do ln -s ../../$$path .links/peerfuse/; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[onnx,privacy,serve,sql]" --group dev
	touch $@

.venv/installed-docs: .venv/installed
	$(BIN)/pip install --quiet --group docs
	touch $@

clean:
	rm -rf .venv .venv-flower .venv-serving .links .cache build dist *.egg-info
