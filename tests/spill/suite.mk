# Spill and the heartbeat on CUDA, one behaviour at a time.

SUITES += tests/spill
SPILL := $(TESTS)/spill

# It takes a function from a later driver, which is the one that it is run with.
$(SPILL)/libfrom_the_future.so: tests/spill/programs/from_the_future.c
	$(call link_program,$(SHARED))

$(SPILL)/libharmless.so: shim/backends/cuda/spill/harmless.c
	$(call link_program,$(SHARED))

$(TESTS)/tripwire: tests/spill/programs/tripwire.c $(PROGRAM_HEADERS) | $(call need,cuda)
	$(call link_program)

$(TESTS)/host_memory: tests/spill/programs/host_memory.c os/linux_memory.c
	$(call link_program,-Xlinker --wrap=fopen)

interposition-programs: $(TESTS)/tripwire $(BUILD)/sim-99000/libcuda.so.1
test: $(addprefix $(SPILL)/,libfrom_the_future.so libharmless.so) $(TESTS)/host_memory
