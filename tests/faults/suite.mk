# The ways in which preloaded libraries have broken their hosts. See docs/faults.md.

SUITES += tests/faults
FAULTS := $(TESTS)/faults
FAULT_SOURCES := tests/faults/programs

$(FAULTS)/%: $(FAULT_SOURCES)/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

$(FAULTS)/lib%.so: $(FAULT_SOURCES)/%.c $(wildcard $(FAULT_SOURCES)/*.h) $(PROGRAM_HEADERS) \
                   | $(call need,cuda)
	$(call link_program,$(SHARED))

$(FAULTS)/libdeep_plugin.so: $(SIM_DRIVER)

# The rest of the driver's functions come from libbackend.so, which the test makes the simulator.
$(FAULTS)/libcuda.so.1: $(FAULT_SOURCES)/stub_driver.c $(FAULT_SOURCES)/stub.h $(PROGRAM_HEADERS) \
                        | $(FAULTS)/libbackend.so
	$(call link_program,$(SHARED) -Xlinker --no-as-needed -L$(FAULTS) -l:libbackend.so)

# A build against glibc 2.28, where micromamba is there to fetch that from conda-forge.
.PHONY: old-glibc-programs
OLD_GLIBC := $(abspath $(DEPS)/old-glibc/x86_64-conda-linux-gnu/sysroot)
OLD_GLIBC_CC := $(CC) --sysroot=$(OLD_GLIBC) -B$(OLD_GLIBC)/usr/lib64 -L$(OLD_GLIBC)/lib64

$(DEPS)/old-glibc/ready:
	@echo "deps: installing glibc 2.28 into $(@D)"; rm -rf $(@D)
	$(Q)micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
	    sysroot_linux-64=2.28
	@touch $@

ifeq ($(shell command -v micromamba >/dev/null && uname -m),x86_64)
old-glibc-programs: $(call need,uthash cuda old-glibc)
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/old-glibc CC="$(OLD_GLIBC_CC)" CFLAGS=-O0 \
	    interposition-programs
endif

.PHONY: fault-programs
fault-programs: old-glibc-programs $(call need,allocators) $(COMMAND) $(HOST_LIBRARY) \
                $(BUILD)/sim/libmlx-cuda.so \
                $(addprefix $(FAULTS)/,errors forks libcuda.so.1 libstub_library.so) \
                $(addprefix $(FAULTS)/,libdeep_plugin.so libdlsym_hook.so liblazy_allocator.so) \
                $(FAULTS)/libtable_spy.so

test: fault-programs
