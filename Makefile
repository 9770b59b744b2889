# Every target sets up what it needs; only Python 3.11 or later and make have to be there.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := .venv/bin
COMPILE := $(RUN)/python -m compileall -q broker training  # uv leaves out an editable install
BENCH_FLAGS ?= $(addprefix --referee ,$(wildcard ../shared/referee)) \
	$(addprefix --spectra ,$(wildcard ../shared/data/spectra/spectra_visnir.csv))

.PHONY: demo test lint kafka chaos bench

demo: $(UV)  ## The whole stream on a small simulated field
	$(UV) sync --locked --quiet --inexact --no-dev --extra training
	$(COMPILE)
	$(RUN)/sso-broker demo

test: .venv/.complete  ## All tests; those on Kafka need Java 17 and Maven
	$(RUN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.complete  ## Style, types and the direction of imports
	$(RUN)/ruff check .
	$(RUN)/ruff format --check .
	$(RUN)/mypy
	$(RUN)/lint-imports

kafka: .venv/.complete  ## Apache Kafka on 127.0.0.1:9092, until interrupted
	$(RUN)/python -m training.local_kafka

chaos: .venv/.complete  ## 200 fields through three daemons, under random faults
	$(RUN)/python -m tests.chaos

bench: .venv/.complete  ## Time every feature through each interface
	$(RUN)/sso-train bench $(BENCH_FLAGS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.complete: $(UV) pyproject.toml uv.lock
	$(UV) sync --locked --quiet --all-extras
	$(COMPILE)
	touch $@
