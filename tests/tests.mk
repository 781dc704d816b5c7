# The test programs, and the targets that run the tests.

.PHONY: test-macos
SUITES := tests/unit tests/sim tests/preload tests/metal
PROGRAMS := tests/preload/programs
PROGRAM_HEADERS := $(wildcard $(PROGRAMS)/*.h) tests/sim/cudasim.h

define link_program
	$(call step,link)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(filter-out %.h,$^) $(1) -ldl -o $@
endef
SHARED = -fPIC -shared -Wl,-soname,$(@F)
KEEP_DEPENDENCY = -Wl,--no-as-needed -L$(TESTS) -l:libdependency.so

$(TESTS)/%: $(PROGRAMS)/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

$(TESTS)/loader: $(PROGRAMS)/loader.c $(PROGRAM_HEADERS)
	$(call link_program)

$(TESTS)/lib%.so: $(PROGRAMS)/%.c | $(call need,cuda)
	$(call link_program,$(SHARED))

$(TESTS)/libplugin.so: $(PROGRAMS)/plugin.c $(PROGRAM_HEADERS) | $(TESTS)/libdependency.so
	$(call link_program,$(SHARED) $(KEEP_DEPENDENCY))

$(TESTS)/libc10_cuda.so: $(PROGRAMS)/unknown_pytorch.c shim/adapters/pytorch_cuda/abi.h
	$(call link_program,$(SHARED) -O0)

# Only its name matters.
$(TESTS)/libibverbs.so.1: $(PROGRAMS)/dependency.c
	$(call link_program,$(SHARED))

$(TESTS)/cudart_shared: $(PROGRAMS)/cudart.c $(PROGRAM_HEADERS) | $(call need,cuda)
	$(call link_program,$(DEPS)/cuda/lib/libcudart.so.13)

$(TESTS)/cudart_static: $(PROGRAMS)/cudart.c $(PROGRAM_HEADERS) | $(call need,cuda)
	$(call link_program,$(DEPS)/cuda/lib/libcudart_static.a -lrt)

$(TESTS)/shadow_test: $(call objects,shim/adapters/pytorch_cuda/shadow.c)
$(TESTS)/%_test: tests/unit/%_test.c tests/unit/unit.h \
                 $(call objects,$(CORE_SOURCES) $(wildcard os/linux*.c)) \
                 | $(call need,cmocka)
	$(call link_program,-isystem $(DEPS)/cmocka $(DEPS)/cmocka/libcmocka.so.0)

# Interposition is also tested unoptimised and, where the tools are installed, on aarch64.
.PHONY: interposition-programs interposition-O0 interposition-aarch64
AARCH64_CC := aarch64-linux-gnu-gcc

interposition-programs: $(LIBRARY) $(addprefix $(TESTS)/,routes loader libplugin.so)
	@:

interposition-O0: $(call need,uthash cuda)
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/O0 CFLAGS=-O0 interposition-programs

interposition-aarch64: $(call need,uthash cuda)
ifneq ($(shell command -v $(AARCH64_CC)),)
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/aarch64 CC=$(AARCH64_CC) interposition-programs
endif

# What tests/unit and tests/preload run.
.PHONY: preload-programs
preload-programs: $(UNIT_TESTS) $(LIBRARY) $(HOST_LIBRARY) $(DEMO_PROGRAMS) $(SIM)/libmlx-cuda.so \
                  $(addprefix $(TESTS)/,routes loader tripwire stress exiting) \
                  $(addprefix $(TESTS)/,cudart_shared cudart_static libplugin.so libcaller.so) \
                  $(addprefix $(TESTS)/,libinterceptor.so libc10_cuda.so libibverbs.so.1) \
                  $(patsubst %,$(BUILD)/sim-%/libcuda.so.1,11000 12020 12040 99000) \
                  $(call need,pytest)
	@:

# Two at a time, since many of these wait for a timer. Most start a Python of their own, which is
# a fifth faster with its bytecode kept.
run_suites = PYTHONDONTWRITEBYTECODE= $(PYTEST) --numprocesses=2 $(1) $(ARGS)

test: preload-programs interposition-programs interposition-O0 interposition-aarch64 \
      $(METAL_PROGRAMS) $(COMMAND) $(call need,ptxas)
	@$(call run_suites,$(SUITES))

test-macos: macos $(call need,pytest mach-o mac-wheels mac-mlx-old mac-libraries)
	@BUILD=$(BUILD) $(call with,pytest):$(abspath $(DEPS)/mach-o/packages) $(PYTHON) -m pytest -q \
	    tests/macos $(ARGS)
