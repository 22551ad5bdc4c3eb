# Needs Python 3.11 or 3.12, make and Java. Everything else is installed into .venv and .venv-1.20.

SUPPORTED = 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))'
PYTHON ?= $(shell for each in python3.11 python3.12 python3; do $$each -c $(SUPPORTED) 2>/dev/null && echo $$each && break; done)
BIN = .venv/bin
WITH_SERVERS = PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH=tests/flink:examples python

# PyFlink 1.20 has no build for Python 3.12. There, its tests are skipped.
OLD_FLINK = $(shell $(or $(PYTHON),false) -c 'import sys; print(".venv-1.20/installed" * (sys.version_info < (3, 12)))')

# The tests of one file share fixtures, so they stay in one process.
PARALLEL = -n 2 --dist loadfile

# What is tested again on PyFlink 1.20: the core by `test`, and the rest by `test-long`.
CORE = capture apply parting pilot native_effects savepoints max_parallelism changelogs threads older_apis
CONNECTED = submitting sql sql_rules kafka cluster levers fan_out home_threads drawing_samples closing_windows pilot_failures jvm_timing thread_mode mini_batch state_types only_planning other_sources

.PHONY: install demo test test-long test-unit lint differential flinks-examples benchmark peers weights applications evaluation java python

install: .venv/installed $(OLD_FLINK)

demo: java .venv/installed
	@echo "As written; this takes about two minutes:"
	@$(BIN)/pyflink-panda run examples/enrichment.py --no-auto-parallelism > /dev/null
	@echo "With PANDA:"
	@$(BIN)/pyflink-panda run examples/enrichment.py > /dev/null

# Apart from the unit tests: JAX is slow beside the threads of PyFlink's loopback workers.
test: java install test-unit
	$(BIN)/pytest $(PARALLEL) tests/flink -m 'not long'
	$(if $(OLD_FLINK),.venv-1.20/bin/pytest $(PARALLEL) $(CORE:%=tests/flink/test_%.py) -m 'not long')

test-long: java install
	$(BIN)/pytest -n 2 tests/unit -m long
	$(BIN)/pytest $(PARALLEL) tests/flink -m long
	$(if $(OLD_FLINK),.venv-1.20/bin/pytest $(PARALLEL) $(CORE:%=tests/flink/test_%.py) -m long)
	$(if $(OLD_FLINK),.venv-1.20/bin/pytest $(PARALLEL) $(CONNECTED:%=tests/flink/test_%.py) -m 'not peripheral')

test-unit: .venv/installed
	$(BIN)/pytest -n 2 tests/unit -m 'not long'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

differential: java .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" python tests/flink/differential.py $(or $(SEEDS),0 49)

flinks-examples: java .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" python tests/flink/flinks_examples.py

benchmark: java .venv/installed
	$(BIN)/python benchmarks/speedup.py
	PYTHONPATH=examples $(BIN)/python benchmarks/in_order.py
	$(BIN)/python benchmarks/whole_job.py
	PYTHONPATH=examples $(BIN)/python benchmarks/stateful.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/solver.py
	$(BIN)/python benchmarks/trials.py
	$(WITH_SERVERS) benchmarks/keeping_up.py
	$(WITH_SERVERS) benchmarks/observing.py
	$(WITH_SERVERS) benchmarks/rescaling.py

peers: java .venv/installed
	$(WITH_SERVERS) benchmarks/compare.py benchmarks/peers.jsonl docs/peers.svg
	$(WITH_SERVERS) benchmarks/goals.py benchmarks/goals.jsonl

weights: .venv/installed
	$(BIN)/pyflink-panda train benchmarks/corpus.jsonl --output jax_model/weights.npz

applications: java .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH=examples python benchmarks/measure_applications.py benchmarks/applications.jsonl --sealed

evaluation: .venv/installed
	$(BIN)/pyflink-panda evaluate benchmarks/corpus.jsonl benchmarks/applications.jsonl --compare --plot docs/accuracy.svg
	$(BIN)/python benchmarks/inference.py

java:
	@"$(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)" -version 2> /dev/null || { \
	  echo "Flink needs Java, and none was found$(if $(JAVA_HOME), in JAVA_HOME). Install Java 17, for example with"; \
	  echo "'apt install openjdk-17-jre-headless' or 'brew install openjdk@17', or point JAVA_HOME at one."; \
	  exit 1; } >&2

python:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed. Install one, or pass PYTHON=its-path." >&2; exit 1; }

.venv/installed: pyproject.toml setup.cfg constraints/flink-2.txt | python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints/flink-2.txt -e '.[test,lint]'
	touch $@

.venv-1.20/installed: pyproject.toml setup.cfg constraints/flink-1.20.txt | python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints/flink-1.20.txt -e . kafka-python pytest pytest-timeout pytest-xdist
	touch $@
