SEEDS ?= 100000
RUNS ?= 500
TOOLS := $(or $(THROWAWAY_TOOLS),$(HOME)/.cache/saga-operator/tools)
VENV := .venv/installed
DEMO := THROWAWAY_CLUSTER=saga-demo
# Those that the image has.
EXTRAS := --extra archive --extra kafka --extra nats
LOCK := .venv/bin/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
# For what the recipes start in turn. Apple's make does not search it, so a recipe names its program by path.
export PATH := $(CURDIR)/.venv/bin:$(TOOLS)/bin:$(PATH)
# The tests start Python hundreds of times, and without bytecode each start costs three times as much.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo ui shell clean test lint unit cluster-test simulate chaos bench interop generate lock $(VENV)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-14s %s\n", $$1, $$2}' Makefile

demo: $(VENV) ## Start a throwaway cluster, install the operator and run four sagas
	@$(DEMO) hack/demo.sh

ui: $(VENV) ## Serve the web UI for the demo's cluster
	@$(DEMO) hack/ui.sh

shell: ## Open a shell whose kubectl, helm and saga reach the demo's cluster
	@$(DEMO) hack/shell.sh

clean: ## Remove the demo's cluster
	@$(DEMO) hack/cluster.sh down

test: $(VENV) ## Run the checks that CI runs, on a throwaway cluster
	@hack/test.sh

lint: $(VENV) ## Check style, types, layers, generated files, scripts and the chart
	@hack/tools.sh lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python hack/generate.py --check
	"$(TOOLS)/bin/actionlint"
	"$(TOOLS)/bin/shellcheck" hack/*.sh hack/*/*.sh .ci/run
	"$(TOOLS)/bin/helm" lint --strict --quiet charts/saga-operator

unit: $(VENV) ## Run the tests that need no cluster
	@hack/tools.sh lint unit
	.venv/bin/pytest -q tests/unit/engine --cov=saga_operator.engine --cov-branch --cov-fail-under=100 \
	  --cov-report=term-missing:skip-covered
	.venv/bin/pytest -q -n auto --dist worksteal tests/unit tests/sim --ignore tests/unit/engine

cluster-test: $(VENV) ## Run some cluster tests: make cluster-test ARGS='tests/cluster/test_basics.py -n 3'
	@hack/throwaway.sh --image pytest $(or $(ARGS),tests/cluster)

simulate: $(VENV) ## Run the seeded simulation: make simulate SEEDS=5000
	.venv/bin/python -m tests.sim --seeds $(SEEDS)

chaos: $(VENV) ## Run sagas while the operator and the cluster are broken: make chaos RUNS=100
	@hack/throwaway.sh python -m tests.chaos --runs $(RUNS)

bench: $(VENV) ## Measure it beside bare scripts, Helm, DBOS, Restate and Temporal
	@hack/tools.sh bench
	.venv/bin/uv pip install --quiet --python .venv/bin/python --constraint requirements-dev.txt --editable '.[bench]'
	@THROWAWAY_KCM_QPS=20 THROWAWAY_KCM_BURST=30 hack/throwaway.sh python -m bench $(ARGS)

interop: $(VENV) ## Run the heavy checks in hack/interop, or one of them: make interop ARGS=argocd
	@hack/interop.sh $(ARGS)

generate: $(VENV) ## Write the CRDs, install.yaml and the other generated files
	@hack/tools.sh lint
	.venv/bin/python hack/generate.py

lock: $(VENV) ## Bring the lock files in line with pyproject.toml; ARGS=--upgrade takes newer versions
	$(LOCK) --extra dev $(EXTRAS) --output-file requirements-dev.txt $(ARGS)
	$(LOCK) $(EXTRAS) --constraint requirements-dev.txt --output-file requirements.txt $(ARGS)

$(VENV):
	@hack/venv.sh $(if $(PYTHON),"$(PYTHON)")
