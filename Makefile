PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet -c constraints.txt $(INSTALL_OPTIONS)

# The tests start hundreds of processes, and without cached bytecode each compiles what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-vllm lint

demo: .venv/.installed
	.venv/bin/graphreact demo

test: .venv/.installed-dev
	.venv/bin/pytest -n 2

test-slow: .venv/.installed-dev
	.venv/bin/pytest -n 2 -m slow

test-vllm: .venv-vllm/.installed
	.venv-vllm/bin/pytest -n 2 -m vllm

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP_INSTALL) -e ".[cpu]"
	touch $@

.venv/.installed-dev: .venv/.installed
	.venv/bin/python $(PIP_INSTALL) --no-compile -e ".[cpu,dev]"
	touch $@

.venv-vllm/.installed: pyproject.toml constraints.txt tests/vllm/requirements.txt
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python $(PIP_INSTALL) --no-compile --no-deps --require-hashes -r tests/vllm/requirements.txt
	.venv-vllm/bin/python tests/vllm/list_requirements.py > .venv-vllm/vllm-requirements.txt
	.venv-vllm/bin/python $(PIP_INSTALL) --no-compile --no-warn-conflicts -e ".[cpu,test]" -r .venv-vllm/vllm-requirements.txt
	touch $@
