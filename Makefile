# Each target does its own set-up, and needs only Python. Ray has no build for 3.15 yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
CODEX_VERSION := 0.183.0
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

# uv does not read pip's settings.
ifdef PIP_INDEX_URL
export UV_DEFAULT_INDEX ?= $(PIP_INDEX_URL)
endif
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test bench lint unit integration e2e vllm postgresql prometheus chromium codex \
	constraints

run: .venv/.installed
	$(BIN)/weighbridge up

test: lint unit integration e2e vllm

# The tiers contend for the CPU and would exceed their timeouts under `make -j`.
.NOTPARALLEL:

bench: .venv/.installed .venv-peers/.installed
	$(BIN)/python -m benchmarks.overhead

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: .venv/.installed
	$(PARALLEL_PYTEST) tests/unit -m "not postgresql"

integration: postgresql prometheus chromium codex .venv/.installed
	$(PARALLEL_PYTEST) tests/unit -m postgresql
	$(PARALLEL_PYTEST) tests/integration tests/snapshots

e2e: postgresql .venv/.installed
	$(BIN)/pytest tests/e2e

vllm: .venv/.installed .venv-vllm/.installed
	$(BIN)/pytest tests/vllm

# The tests start their own server, so only the executables are needed.
postgresql:
	@command -v pg_ctl >/dev/null || ls /usr/lib/postgresql/*/bin/pg_ctl >/dev/null 2>&1 || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y postgresql; \
	} || { echo "Install PostgreSQL, with pg_ctl on the PATH." >&2; exit 1; }

# The tests start their own Prometheus too, so the package's service is masked before it can start.
prometheus:
	@{ command -v prometheus && command -v promtool; } >/dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		command -v prometheus >/dev/null || $$sudo systemctl mask prometheus.service 2>/dev/null; \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
			-o DPkg::Lock::Timeout=300 prometheus $$(apt-cache pkgnames promtool); \
	} || { echo "Install Prometheus, with prometheus and promtool on the PATH." >&2; exit 1; }

# Playwright drives it in the console's tests. The fonts are for Chinese text.
chromium:
	@command -v chromium >/dev/null || command -v google-chrome >/dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
			chromium fonts-noto-cjk; \
	} || { echo "Install Chromium, with chromium or google-chrome on the PATH." >&2; exit 1; }

# The tests run the Codex CLI against the gateway. It needs Node.js.
codex: .venv-codex/.installed-$(CODEX_VERSION)

.venv-codex/.installed-$(CODEX_VERSION):
	npm install --silent --prefix .venv-codex --no-save --no-package-lock --no-audit --no-fund \
		@openai/codex@$(CODEX_VERSION)
	touch $@

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --upgrade --no-header --no-annotate \
		pyproject.toml --group dev --output-file constraints.txt
	$(BIN)/uv pip compile --quiet --universal --upgrade --no-header --no-annotate \
		pyproject.toml --extra vllm --output-file constraints-vllm.txt

$(BIN)/uv: .python-version
	@$(PYTHON) -V 2>/dev/null | grep -qF ' $(VERSION).' || \
		{ echo "Install Python $(VERSION), or name it with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/.installed: pyproject.toml constraints.txt $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable . --group dev
	touch $@

# vLLM pins its own torch, so tests/vllm runs it from a separate environment.
.venv-vllm/.installed: tests/vllm/requirements.txt $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-vllm
	$(INSTALL) --python .venv-vllm --requirement $<
	touch $@

# The gateways that the benchmark compares with pin libraries of their own too.
.venv-peers/.installed: benchmarks/peers/requirements.txt $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-peers
	$(INSTALL) --python .venv-peers --requirement $<
	touch $@
