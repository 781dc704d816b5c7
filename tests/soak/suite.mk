# Real PyTorch with every feature on, for a long time. It is no part of `make test`.

.PHONY: soak
MINUTES ?= 20

soak: $(HOST_LIBRARY) $(COMMAND) sim $(call need,torch-new)
	@BUILD=$(BUILD) PYTHONPATH=tests/support $(PYTHON) tests/soak/soak.py --minutes=$(MINUTES) $(ARGS)
