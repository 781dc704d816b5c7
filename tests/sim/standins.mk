# The stand-ins for NVIDIA's libraries that let real frameworks run on the simulated driver.

# Each runtime has the real one's name and symbol version, and is built with its own headers.
RUNTIME_SOURCES := $(wildcard tests/sim/runtime/*.c)
RUNTIME_INCLUDE_12 := $(DEPS)/cuda12/include
RUNTIME_INCLUDE_13 := $(DEPS)/cuda/include

$(SIM)/standins/libcudart.so.%: $(RUNTIME_SOURCES) tests/sim/runtime/runtime.h \
                                tests/sim/generate.py | $(call need,cuda cuda12) $(SIM_PROTOTYPES)
	$(call step,link)
	$(Q)$(GENERATE) runtime --include $(RUNTIME_INCLUDE_$*) > $(SIM)/generated/stubs$*.c
	$(Q)echo '$(@F) { global: *; };' > $(SIM)/generated/version$*.map
	$(Q)$(CC) -isystem $(RUNTIME_INCLUDE_$*) $(BASE_FLAGS) $(CFLAGS) -fPIC -shared \
	    -Wl,-Bsymbolic,-z,defs,-soname,$(@F),--version-script,$(SIM)/generated/version$*.map \
	    $(RUNTIME_SOURCES) $(SIM)/generated/stubs$*.c -ldl -o $@

define link_standin
	$(call step,link)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) -fPIC -shared -Wl,-soname,$(@F) $(filter %.c,$^) -ldl -o $@
endef

$(SIM)/standins/libcublas-standin.so: tests/sim/cublas.c tests/sim/standin.h \
                                      $(addprefix tests/sim/runtime/,driver.c runtime.h) \
                                      | $(call need,cuda)
	$(link_standin)

# Not preloaded, since PyTorch links to all of the real one.
$(SIM)/cudnn/libcudnn.so.9: tests/sim/cudnn.c tests/sim/standin.h
	$(link_standin)

sim: $(addprefix $(SIM)/standins/,libcudart.so.12 libcudart.so.13 libcublas-standin.so) \
     $(SIM)/cudnn/libcudnn.so.9
