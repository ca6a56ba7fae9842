PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# Two test workers fill two cores; library thread pools on top of them would only contend.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: install demo test lint bench bench-quality

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: constraints.txt | $(BIN)/python
	$(PIP_INSTALL) '.[dev,confluent]'
	touch $@

.venv/installed-peers: .venv/installed
	$(PIP_INSTALL) '.[bench]'
	touch $@

demo: install
	$(BIN)/liftstream demo

test: install
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: stored-format

# For a release that raises the format version: the state folder that tests/stored opens from then on.
stored-format: install
	$(ONE_THREAD) $(BIN)/python -m tests.stored.make

.PHONY: kafka test-kafka test-kafka-full demo-kafka bench-kafka-sharing

kafka: install
	$(BIN)/python -m tests.support.broker

test-kafka: install
	LIFTSTREAM_REQUIRE_SERVICES=1 $(ONE_THREAD) $(BIN)/pytest tests/kafka tests/deploy

test-kafka-full: install
	LIFTSTREAM_REQUIRE_SERVICES=1 LIFTSTREAM_FULL_FAULTS=1 $(ONE_THREAD) $(BIN)/pytest -s tests/kafka/test_faults.py

demo-kafka: install
	$(ONE_THREAD) $(BIN)/python -m benchmarks.kafka.demo

bench-kafka-sharing: install
	$(ONE_THREAD) $(BIN)/python -m benchmarks.kafka.sharing

# Quix Streams pins an older confluent-kafka, so it gets an environment of its own.
.venv/installed-quix: .venv/installed
	$(BIN)/python -m venv .venv/quix
	.venv/quix/bin/python -m pip install quixstreams==3.28.1
	touch $@

bench: .venv/installed-peers .venv/installed-quix
	$(ONE_THREAD) $(BIN)/python -m benchmarks.speed
	$(ONE_THREAD) $(BIN)/python -m benchmarks.speed wide
	$(ONE_THREAD) $(BIN)/python -m benchmarks.pacing
	$(ONE_THREAD) $(BIN)/python -m benchmarks.kafka.speed

bench-quality: .venv/installed-peers
	$(ONE_THREAD) $(BIN)/python -m benchmarks.quality table --curves docs/regret.svg
