PYTHON ?= python3
CORES ?= 8
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraints requirements.lock

.PHONY: run test lint bench test-wheel test-slurm lock

run: .venv/.run
	$(BIN)/snakemake --cores $(CORES)

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

bench: .venv/.dev
	$(BIN)/python benchmarks/bench.py $(ONLY)

test-wheel: .venv/.run
	bash tests/check-install.sh

test-slurm: .venv/.run
	$(INSTALL) --editable '.[slurm]'
	bash tests/check-slurm.sh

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
