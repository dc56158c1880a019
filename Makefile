PYTHON ?= python3
CORES ?= 8
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraints requirements.lock

.PHONY: run demo test test-pages test-slow test-real lint bench test-wheel test-lowest \
	test-slurm docs lock

run: .venv/.run
	$(BIN)/receipt-gap run --cores $(CORES)

# The probe exits with 1 when it finds a fault, which is what this is to show.
demo: .venv/.run
	$(BIN)/python examples/service/demo.py $(DESIGN) || test $$? = 1

test: .venv/.dev
	$(PYTEST) -m 'not slow and not real and not pages'

test-pages: .venv/.dev
	$(PYTEST) -m pages

test-slow: .venv/.dev
	$(PYTEST) -m 'slow and not pages'

# One at a time, since these keep real time.
test-real: .venv/.dev
	bash tests/install-packages.sh postgresql redis-server haproxy nginx
	$(BIN)/pytest tests/real

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules examples/own-rule
	$(BIN)/snakemake --lint

bench: .venv/.dev
	$(BIN)/python benchmarks/bench.py $(ONLY)

test-wheel: .venv/.run
	bash tests/check-install.sh

test-lowest: .venv/.run
	bash tests/check-lowest.sh

test-slurm: .venv/.run
	$(INSTALL) --editable '.[slurm]'
	bash tests/check-slurm.sh

docs: .venv/.run
	$(BIN)/receipt-gap schema > workflow/schemas/study.schema.json
	$(BIN)/receipt-gap schema --markdown > docs/keys.md

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--group test --group clients --group real --group lint --generate-hashes \
		--custom-compile-command 'make lock' --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.14.0

.venv/.run: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.run
	$(INSTALL) --group test --group clients --group real --group lint
	touch $@
