# uv provides the interpreter in .python-version and the packages in uv.lock.
# If uv is not installed, it is installed into .venv-uv.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .venv-uv/bin/uv)
RUN := $(UV) run --quiet --all-extras --no-extra pipecat
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(RUN) pytest --numprocesses 2 --dist worksteal
MISSING_TOOLS := Install uv (https://docs.astral.sh/uv/) or Python 3.14, then run make again.

.PHONY: demo test test-fast lint check test-install test-pipecat bench python

# The demo has its own environment, with no extras.
demo: python
	UV_PROJECT_ENVIRONMENT=.venv-demo $(UV) run --quiet --no-dev \
		hushwave enhance examples/noisy.flac --overwrite
	@echo "Listen to examples/noisy.flac, then to examples/noisy.clean.flac"

test: python
	$(PYTEST) --durations 20 $(ARGS)

test-fast: python
	$(PYTEST) -m "not slow" $(ARGS)

lint: python
	$(UV) run --quiet --only-group lint ruff check .
	$(UV) run --quiet --only-group lint ruff format --check .

check: lint
	$(RUN) mypy
	$(RUN) lint-imports

test-install: python
	UV=$(UV) .ci/test-install

# Pipecat's version pins conflict with the development environment, so it has its own.
test-pipecat: python
	UV_PROJECT_ENVIRONMENT=.venv-pipecat $(UV) run --quiet --no-dev --group test --extra pipecat \
		pytest tests/integrations/test_pipecat.py

bench: python
	$(RUN) --group bench python -m benchmarks $(ARGS)

python:
	@$(UV) --version >/dev/null 2>&1 \
		|| { python3 -m venv .venv-uv && .venv-uv/bin/pip install --quiet uv; } >/dev/null 2>&1 \
		|| { echo "$(MISSING_TOOLS)" >&2; exit 1; }
	@{ $(UV) python find || $(UV) python install --no-bin; } >/dev/null 2>&1 \
		|| { echo "Install Python 3.14, then run make again." >&2; exit 1; }
