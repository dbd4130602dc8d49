PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test sweep other-gpus lint install runtime

demo: runtime
	$(VENV)/bin/clplan demo

test: runtime
	$(VENV)/bin/pytest -n 2 --dist worksteal

sweep: runtime
	$(VENV)/bin/python -m tests.planner.typed_programs cpu 0 1000
	$(VENV)/bin/python -m tests.planner.sizes.open_programs cpu 0 300

other-gpus: install
	$(VENV)/bin/python -m tools.other_gpus --all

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
