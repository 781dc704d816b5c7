# Benchmarks. They judge nothing; docs/results.md has their figures.

.PHONY: bench

$(TESTS)/bench/%: tests/bench/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

bench: $(LIBRARY) $(TESTS)/bench/launches
	@BUILD=$(BUILD) PYTHONPATH=tests/support $(PYTHON) tests/bench/launches.py

# The real reranker, for the benchmark, the picture and the test.

RERANKER := build/reranker
RERANKER_PACKAGES := transformers torch-new onnxruntime
with_all = PYTHONPATH=$(subst $() ,:,$(abspath $(1:%=$(DEPS)/%/packages)))

$(RERANKER)/onnx/model.onnx: examples/reranker/export.py \
                             | $(call need,$(RERANKER_PACKAGES) onnx-export models)
	$(call step,write)
	$(Q)$(call with_all,transformers torch-new onnx-export) HF_HUB_DISABLE_PROGRESS_BARS=1 \
	    $(PYTHON) $< $(DEPS)/models/reranker $(RERANKER)
