# Needs Python 3.11 or 3.12, make and Java. Everything else is installed into folders that begin with .venv.

# The first of these interpreters that runs.
first_of = $(shell for each in $(1); do $$each -c '' 2>/dev/null && echo $$each && break; done)
PYTHON ?= $(call first_of,python3.12 python3.11)
BIN = .venv/bin
WITH_SERVERS = PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH=tests/flink:examples python

# The older PyFlinks are tested if their Python is there. 1.17 also needs Java 11, in JAVA_11_HOME.
ON_1.17 = $(and $(call first_of,python3.10),$(JAVA_11_HOME),JAVA_HOME="$(JAVA_11_HOME)" .venv-1.17/bin/pytest)
ON_1.20 = $(and $(call first_of,python3.11),.venv-1.20/bin/pytest)

# The tests of one file share fixtures, so they stay in one process.
PARALLEL = -n 2 --dist loadfile

# What is tested again on the older PyFlinks: the core on 1.17 by `test`, and all else by `test-long`.
BY_PYTHON = functions function_effects effects rows samples ambient_settings thread_hazards rare_state planner
CORE = capture apply parting pilot native_effects savepoints max_parallelism changelogs threads older_apis
CONNECTED = submitting sql sql_rules kafka cluster levers fan_out home_threads drawing_samples closing_windows pilot_failures jvm_timing thread_mode mini_batch state_types only_planning other_sources autoscaler

.PHONY: install demo test test-long test-unit lint differential flinks-examples benchmark peers weights applications evaluation java python

install: .venv/installed $(if $(ON_1.17),.venv-1.17/installed)

demo: java .venv/installed
	@echo "As written; this takes about two minutes:"
	@$(BIN)/pyflink-panda run examples/enrichment.py --no-auto-parallelism > /dev/null
	@echo "With PANDA:"
	@$(BIN)/pyflink-panda run examples/enrichment.py > /dev/null

# Apart from the unit tests: JAX is slow beside the threads of PyFlink's loopback workers.
test: java install test-unit
	$(BIN)/pytest $(PARALLEL) tests/flink -m 'not long'
	$(if $(ON_1.17),$(ON_1.17) -n 2 $(BY_PYTHON:%=tests/unit/test_%.py) -m 'not long')
	$(if $(ON_1.17),$(ON_1.17) $(PARALLEL) $(CORE:%=tests/flink/test_%.py) -m 'not long')

test-long: java install $(if $(ON_1.20),.venv-1.20/installed)
	$(BIN)/pytest -n 2 tests/unit -m long
	$(BIN)/pytest $(PARALLEL) tests/flink -m long
	$(if $(ON_1.20),$(ON_1.20) $(PARALLEL) $(CORE:%=tests/flink/test_%.py))
	$(if $(ON_1.20),$(ON_1.20) $(PARALLEL) $(CONNECTED:%=tests/flink/test_%.py) -m 'not peripheral')
	$(if $(ON_1.17),$(ON_1.17) -n 2 tests/unit -m 'not long')
	$(if $(ON_1.17),$(ON_1.17) $(PARALLEL) $(CONNECTED:%=tests/flink/test_%.py) -m 'not long and not peripheral')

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
	$(WITH_SERVERS) benchmarks/equal_outputs.py benchmarks/peers.jsonl
	$(WITH_SERVERS) benchmarks/goals.py benchmarks/goals.jsonl

weights: .venv/installed
	$(BIN)/pyflink-panda train benchmarks/corpus.jsonl --pretrain 50000 --output jax_model/weights.npz

applications: java .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH=examples python benchmarks/measure_applications.py benchmarks/applications.jsonl --sealed

evaluation: .venv/installed
	$(BIN)/pyflink-panda evaluate benchmarks/corpus.jsonl benchmarks/applications.jsonl --compare --plot docs/accuracy.svg
	$(BIN)/python benchmarks/error_cases.py
	$(BIN)/python benchmarks/inference.py

java:
	@"$(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)" -version 2> /dev/null || { \
	  echo "Flink needs Java, and none was found$(if $(JAVA_HOME), in JAVA_HOME). Install Java 17, for example with"; \
	  echo "'apt install openjdk-17-jre-headless' or 'brew install openjdk@17', or point JAVA_HOME at one."; \
	  exit 1; } >&2

python:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed. Install one, or pass PYTHON=its-path." >&2; exit 1; }

.venv/installed: pyproject.toml setup.cfg constraints/flink-2.txt | python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints/flink-2.txt -e '.[test,lint]'
	touch $@

.venv-1.17/installed: OLD_PYTHON = python3.10
.venv-1.20/installed: OLD_PYTHON = python3.11
.venv-%/installed: pyproject.toml setup.cfg constraints/flink-%.txt
	$(OLD_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints/flink-$*.txt -e '.[core-test]'
	touch $@
