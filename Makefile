PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
# Without a network, the demo goes on with the builtin corpus, as its other commands do.
SLOG = $$($(BIN)/python -c 'import data; print(data.find(None, "slog").name)')

.PHONY: demo test lint

# --resume makes a second `make demo` take up the first where it stopped.
demo: .venv/demo
	@echo 'If you stop the demo, make demo goes on where it was.'
	$(BIN)/python train_mlm.py --out $(DEMO) --resume
	$(BIN)/python train_seq2seq.py --head tagger --minutes 4 --out $(DEMO)/tagger --resume
	$(BIN)/python evaluate.py --run $(DEMO)/tagger --split test --limit 500
	$(BIN)/python evaluate.py --run $(DEMO)/tagger --split gen --limit 100
	$(BIN)/python train_seq2seq.py --arch grammar --data $(SLOG) --out $(DEMO)/grammar --resume
	$(BIN)/python evaluate.py --run $(DEMO)/grammar --split gen
	$(BIN)/python -m nanocogs report $(DEMO)

test: .venv/dev
	$(BIN)/python -m pytest -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: requirements.txt requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements.txt -c requirements-dev.txt matplotlib
	touch $@

.venv/dev: requirements.txt requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@
