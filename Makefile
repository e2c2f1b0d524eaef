# Short names for `python3 tasks.py TASK`, which does the set-up that each one needs.

PYTHON ?= $(firstword $(wildcard .venv/bin/python) python3)

.PHONY: serve site test test-slow soak lint format system
# The tasks install into the same folders.
.NOTPARALLEL:

serve test test-slow soak:
	@$(PYTHON) tasks.py $@ $(ARGS)

site lint format system:
	@$(PYTHON) tasks.py $@
