PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint install runtime

demo: runtime
	$(VENV)/bin/clplan demo

test: runtime
	$(VENV)/bin/pytest -n 2 --dist worksteal

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

runtime: install
	$(VENV)/bin/python -m tools.cpu_runtime

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	$(VENV)/bin/python -m compileall -q costmodels kernels_cl calibration planner
	touch $@
