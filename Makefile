# Each target makes the virtual environment that it needs, under .venvs/.
PYTHON ?= python3
VENVS ?= .venvs
TEST_EXTRAS ?= test

.PHONY: demo test lint bench clean

demo: $(VENVS)/demo/ready
	$(VENVS)/demo/bin/python examples/refund_approval.py

test: $(VENVS)/test/ready
	$(VENVS)/test/bin/python -m pytest $(ARGS)

lint: $(VENVS)/test/ready
	$(VENVS)/test/bin/ruff check .
	$(VENVS)/test/bin/ruff format --check .
	$(VENVS)/test/bin/mypy

bench: $(VENVS)/bench/ready
	$(VENVS)/bench/bin/python -m bench $(ARGS)

clean:
	rm -rf $(VENVS)

$(VENVS)/demo/ready: PACKAGE = .
$(VENVS)/test/ready: PACKAGE = .[$(TEST_EXTRAS),lint]
$(VENVS)/bench/ready: PACKAGE = .[bench]

$(VENVS)/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '$(PACKAGE)'
	touch $@
