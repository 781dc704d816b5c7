# Benchmarks. They judge nothing; docs/results.md has their figures.

.PHONY: bench bench-launch bench-status bench-host curve

$(TESTS)/bench/%: tests/bench/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

# One after the other even under -j, since each needs a quiet machine.
bench: bench-launch
	@echo; $(MAKE) --no-print-directory bench-status
	@echo; $(MAKE) --no-print-directory bench-host

bench-launch: $(LIBRARY) $(TESTS)/bench/launches
	@BUILD=$(BUILD) PYTHONPATH=tests/support $(PYTHON) tests/bench/launches.py

bench-status: $(COMMAND) $(LIBRARY) $(TESTS)/state/crowd $(call need,pytest)
	@BUILD=$(BUILD) $(call with,pytest):tests/support:tests/state $(PYTHON) tests/bench/status.py

# The real reranker, for the benchmark, the picture and the test.

RERANKER := build/reranker
RERANKER_PACKAGES := transformers torch-new onnxruntime
with_all = PYTHONPATH=$(subst $() ,:,$(abspath $(1:%=$(DEPS)/%/packages)))

$(RERANKER)/onnx/model.onnx: examples/reranker/export.py \
                             | $(call need,$(RERANKER_PACKAGES) onnx-export models)
	$(call step,write)
	$(Q)$(call with_all,transformers torch-new onnx-export) HF_HUB_DISABLE_PROGRESS_BARS=1 \
	    $(PYTHON) $< $(DEPS)/models/reranker $(RERANKER)

bench-host: $(HOST_LIBRARY) $(RERANKER)/onnx/model.onnx $(call need,allocators)
	@BUILD=$(BUILD) $(call with_all,$(RERANKER_PACKAGES)):tests/support:examples/reranker \
	    $(PYTHON) tests/bench/host.py $(ARGS)

curve: $(HOST_LIBRARY) $(call need,transformers torch-new matplotlib models)
	@$(call with_all,transformers torch-new matplotlib) $(PYTHON) examples/reranker/curve.py \
	    $(HOST_LIBRARY) docs/reranker-memory.svg --model $(DEPS)/models/reranker
