PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
RUN := runs/connect4-$(shell date +%Y%m%d-%H%M%S)
LAYERS := core envs actors learner cluster cli configs
INSTALL := $(BIN)/pip install

.PHONY: run test test-all lint docs compare

run: .venv/installed
	$(BIN)/offbook train connect4-alphazero stop.seconds=120 --out $(RUN)
	$(BIN)/offbook eval $(RUN)

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-all: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m ''

# mypy finds a package by its folder's name, so it is shown a link called offbook.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$(CURDIR)" "$$links/offbook" && cd "$$links" && \
		"$(CURDIR)/$(BIN)/mypy" --config-file offbook/pyproject.toml --cache-dir offbook/.mypy_cache --num-workers 2 $(LAYERS:%=-p offbook.%)

docs: .venv/installed
	$(BIN)/offbook settings > docs/reference.md
	$(BIN)/offbook settings --schema > docs/settings.schema.json

compare: .venv/installed
	$(BIN)/python benchmarks/compare.py

.venv/installed: .python-version pyproject.toml constraints.txt
	@command -v $(PYTHON) >/dev/null || { echo "There is no $(PYTHON). Name it: make PYTHON=/path/to/python"; exit 2; }
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
