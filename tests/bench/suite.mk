# Benchmarks. docs/results.md has their figures. Only what needs no clock is also a test.

.PHONY: bench bench-calls bench-process bench-pytorch bench-trims bench-status bench-host curve
.PHONY: bench-host-costs
BENCH := $(TESTS)/bench

# The quick driver takes the name of the simulator, and passes on to it what it does not answer.
$(BENCH)/libcudasim.so: $(SIM_OBJECTS)
	$(call link_driver)

$(BENCH)/libcuda.so.1: tests/bench/quick_driver.c tests/bench/quick_driver.h $(BENCH)/libcudasim.so
	$(call link_program,$(SHARED) -Xlinker -Bsymbolic -Xlinker --no-as-needed $(lastword $^))

# Some peers open the driver by this name.
$(BENCH)/libcuda.so: $(BENCH)/libcuda.so.1
	$(Q)ln -sf $(<F) $@

$(BENCH)/%: tests/bench/%.c tests/bench/workload.c tests/bench/workload.h $(PROGRAM_HEADERS) \
            $(BENCH)/libcuda.so.1 $(BENCH)/libcudasim.so
	$(call link_program)

$(BENCH)/interrupted: tests/faults/programs/interrupted.c $(PROGRAM_HEADERS) $(BENCH)/libcuda.so.1 \
                      $(BENCH)/libcudasim.so
	$(call link_program)

SUITES += tests/bench
test: $(BENCH)/counting $(BENCH)/interrupted

MEASURE = BUILD=$(BUILD) PYTHONPATH=tests/support $(PYTHON)

# One after the other even under -j, since each needs a quiet machine.
bench: bench-calls
	@for part in process pytorch trims status host host-costs; do \
	    echo; $(MAKE) --no-print-directory bench-$$part || exit; done

bench-calls: $(LIBRARY) $(BENCH)/timing $(BENCH)/counting $(BENCH)/libcuda.so
	@$(MEASURE) tests/bench/calls.py $(PEER)

$(BENCH)/idler: tests/bench/idler.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

bench-process: $(LIBRARY) $(HOST_LIBRARY) $(BENCH)/idler
	@$(MEASURE) tests/bench/process.py

bench-pytorch: $(LIBRARY) sim $(call need,torch-new)
	@$(MEASURE) tests/bench/pytorch.py

bench-trims: $(LIBRARY) sim $(call need,torch-new)
	@$(MEASURE) tests/bench/trims.py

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

bench-host-costs: $(HOST_LIBRARY) $(BENCH)/host_calls $(call need,torch-new)
	@BUILD=$(BUILD) $(call with,torch-new):tests/support:examples/reranker \
	    $(PYTHON) tests/bench/host_costs.py $(ARGS)

$(BENCH)/host_calls: tests/bench/host_calls.c
	$(call link_program,-fno-builtin)

curve: $(HOST_LIBRARY) $(call need,transformers torch-new matplotlib models)
	@$(call with_all,transformers torch-new matplotlib) $(PYTHON) examples/reranker/curve.py \
	    $(HOST_LIBRARY) docs/reranker-memory.svg --model $(DEPS)/models/reranker
