PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint generate bench

demo: $(READY)
	$(BIN)/spawn-agents run sample_jobs/quickstart/job.toml --model local
	@$(BIN)/python sample_jobs/quickstart/score.py

test: $(READY)
	$(BIN)/pytest -q -n 4 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

# About 25 minutes. CASES='throughput start_up' runs some of them.
bench: $(READY) .venv-peers/.ready
	$(BIN)/python -m benchmarks.compare $(CASES)

.venv-peers/.ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	@touch $@

# schemas/ and docs/reference/options.md follow from the models.
generate: $(READY)
	$(BIN)/python -m tests.support.generated

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
