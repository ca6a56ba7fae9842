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
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: kafka test-kafka demo-kafka

kafka: install
	$(BIN)/python -m tests.support.broker

test-kafka: install
	LIFTSTREAM_REQUIRE_SERVICES=1 $(ONE_THREAD) $(BIN)/pytest tests/kafka

demo-kafka: install
	$(ONE_THREAD) $(BIN)/python -m benchmarks.kafka_demo

bench: .venv/installed-peers
	$(ONE_THREAD) $(BIN)/python -m benchmarks.speed

bench-quality: .venv/installed-peers
	$(ONE_THREAD) $(BIN)/python -m benchmarks.quality table
