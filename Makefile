PYTHON ?= python3
BIN := .venv/bin
KAFKA := .cache/kafka
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc
PYTHONS := 3.11 3.12 3.13 3.14

.PHONY: demo quick test slow recipes lowest wheels chaos bench dashboards lint format extra kafka

demo: .venv/.runtime  ## Watch an alert fire and resolve. ARGS=--exit ends it afterwards.
	$(BIN)/offscript demo $(ARGS)

quick: lint  ## Lint and the unit tests, in under a minute. ARGS go to pytest.
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal tests/unit $(ARGS)

test: lint kafka  ## Everything that CI checks. ARGS go to pytest.
	@# The tests start hundreds of processes, and some environments forbid each to cache its bytecode.
	$(BIN)/python -m compileall -q service consumers
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

slow: extra  ## The Dockerfile's install steps, and forking and drafting through a real model server.
	$(BIN)/pip install --quiet -c constraints.txt 'transformers[serving]'
	$(BIN)/pytest -m slow $(ARGS)

recipes: .venv/.dev  ## The recipes in the docs, with the real SDKs against a model stub.
	$(PYTHON) -m venv .cache/recipes
	.cache/recipes/bin/pip install --quiet -c tests/recipes/constraints.txt -r tests/recipes/requirements.txt
	$(BIN)/pytest --numprocesses 2 -m recipes tests/recipes $(ARGS)

lowest: kafka  ## The tests, with each dependency at its lower bound.
	$(PYTHON) -m venv --clear .cache/lowest
	.cache/lowest/bin/pip install --quiet uv
	.cache/lowest/bin/uv pip compile --quiet --resolution lowest-direct --no-deps pyproject.toml > .cache/lowest/bounds.txt
	.cache/lowest/bin/uv pip install --quiet --python .cache/lowest -c .cache/lowest/bounds.txt -e '.[dev]'
	.cache/lowest/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

wheels:  ## Check that every pin has a wheel on each platform and Python, and that the service resolves there.
	$(PYTHON) -m venv .cache/wheels
	.cache/wheels/bin/pip install --quiet uv
	@export MACOSX_DEPLOYMENT_TARGET=14.0; status=0; \
	for platform in $(PLATFORMS); do for python in $(PYTHONS); do \
	    echo "$$platform, Python $$python"; \
	    for wanted in '--no-deps constraints.txt' '-c constraints.txt --extra msk --extra parquet pyproject.toml'; do \
	        .cache/wheels/bin/uv pip compile --quiet --only-binary :all: --python-platform $$platform \
	            --python-version $$python $$wanted >/dev/null || status=1; \
	    done; \
	done; done; exit $$status

chaos: .venv/.dev kafka  ## The fault tests at full length.
	OFFSCRIPT_TEST_CHAOS=long $(BIN)/pytest tests/faults $(ARGS)

bench: extra kafka  ## Speed and memory against baselines. ARGS name the parts; see benchmarks/speed.py.
	$(BIN)/python -m benchmarks.speed $(ARGS)

dashboards: .venv/.dev  ## Write deploy/grafana/dashboards from its source.
	$(BIN)/python -m deploy.grafana.build

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

extra: .venv/.dev  ## Add sentence-transformers, which brings PyTorch (several GB).
	$(BIN)/pip install --quiet -c constraints.txt -e '.[sentence-transformers]'

kafka:  ## Fetch the broker that the tests run, where Java and Maven exist.
	@if command -v java >/dev/null && command -v mvn >/dev/null; then $(MAKE) -s $(KAFKA)/.fetched; \
	else echo "No Java or Maven, so the tests that need Kafka will be skipped."; fi

$(KAFKA)/.fetched: tests/kafka/pom.xml
	rm -rf $(KAFKA)
	mvn --quiet --batch-mode -f $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/$(KAFKA)"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Offscript needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Offscript into .venv; this takes about a minute."
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.runtime
