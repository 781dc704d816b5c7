# The conformance suite: on the simulator in `make test`, and on a real driver in `make test-gpu`.

.PHONY: test-gpu test-gpu-prepare test-gpu-rehearsal gpu-programs
SUITES += tests/conformance
test: $(SIM)/libnvidia-ml.so.1

# build/deps holds links into a cache. These are real files, which can be copied to a machine with
# no network. test-gpu builds from them alone, in a folder of its own.
OFFLINE := build/offline
OFFLINE_DEPS := uthash cuda pytest
GPU_BUILD := build/gpu
REPORT ?= build/gpu-report.md

test-gpu-prepare: $(call need,$(OFFLINE_DEPS))
	$(Q)rm -rf $(OFFLINE)
	$(Q)mkdir -p $(OFFLINE)
	$(Q)cd $(DEPS) && tar -ch --exclude=__pycache__ --exclude=ready uthash pytest/packages \
	    cuda/include/cuda*.h cuda/nvml/nvml.h cuda/lib/libcudart.so.13 | tar -xC $(abspath $(OFFLINE))
	$(Q)touch $(OFFLINE_DEPS:%=$(OFFLINE)/%/ready)
	@echo "  $(OFFLINE) has what make test-gpu needs. Copy it along with the source."

$(TESTS)/libvramgov-counting-maps.so: tests/conformance/gpu/map_counter.c $(LIBRARY_OBJECTS)
	$(call step,link)
	$(Q)$(LINK_LIBRARY) $(BASE_FLAGS) $(LIBRARY_FLAGS) $^ -ldl -o $@ \
	    -Wl,--wrap=spill_before_descriptor

# What the tests that are marked `on_gpu` start or load.
gpu-programs: $(LIBRARY) $(SIM_DRIVER) $(SIM)/libnvidia-ml.so.1 $(BUILD)/examples/growth \
              $(TESTS)/libibverbs.so.1 $(TESTS)/libvramgov-counting-maps.so

# --old-file: a copy changes the times of files, and nothing may be fetched again for that.
test-gpu:
	@test -e $(OFFLINE)/pytest/ready || $(MAKE) --no-print-directory test-gpu-prepare
	@$(MAKE) --no-print-directory -j"$$(nproc)" BUILD=$(GPU_BUILD) DEPS=$(OFFLINE) \
	    $(OFFLINE_DEPS:%=--old-file=$(OFFLINE)/%/ready) gpu-programs
	@BUILD=$(GPU_BUILD) DEPS=$(OFFLINE) \
	    PYTHONPATH=$(abspath $(OFFLINE)/pytest/packages)$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_WRAPPER) \
	    $(PYTHON) tests/conformance/gpu/run.py --report $(REPORT) --by-name $(CHECKS) $(ARGS)

# The same, with the simulator dressed as a large card whose contexts cost memory. PyTorch's
# expandable segments map memory during a capture.
test-gpu-rehearsal: sim
	@CUDASIM_MEMORY=80G CUDASIM_CONTEXT_COST=520M CUDASIM_MAP_IN_CAPTURE=1 \
	    CUDASIM_DIR=$(abspath $(SIM)) \
	    $(MAKE) --no-print-directory test-gpu GPU_WRAPPER=tests/sim/run \
	    REPORT=build/gpu-rehearsal.md ARGS='--rehearse $(ARGS)'
