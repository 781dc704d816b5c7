# The simulated driver, with its NVML.

.PHONY: sim
SIM := $(BUILD)/sim
SIM_DRIVER := $(SIM)/libcuda.so.1
SIM_SOURCES := $(wildcard tests/sim/driver/*.c)
SIM_OBJECTS := $(call objects,$(SIM_SOURCES))
SIM_PROTOTYPES := $(SIM)/generated/prototypes.h
SIM_FLAGS := -fPIC -fvisibility=hidden -ffunction-sections -I$(SIM)/generated
GENERATE := $(PYTHON) tests/sim/generate.py

$(SIM_PROTOTYPES): tests/sim/generate.py $(SIM_SOURCES) | $(call need,cuda)
	$(Q)mkdir -p $(@D)
	$(Q)$(GENERATE) prototypes --include $(DEPS)/cuda/include $(SIM_SOURCES) > $@

$(SIM_OBJECTS): OBJECT_FLAGS := $(SIM_FLAGS)
$(SIM_OBJECTS): $(SIM_PROTOTYPES)

# -Bsymbolic keeps the driver's own function pointers from resolving to a preloaded library.
# The entry points are boilerplate and are not worth optimising.
define link_driver
	$(call step,link)
	$(Q)$(GENERATE) driver --include $(DEPS)/cuda/include $(1) $(SIM_SOURCES) > $(@D)/entries.c
	$(Q)$(CC) $(BASE_FLAGS) $(SIM_FLAGS) $(CFLAGS) -O0 -Wno-unused-parameter -shared \
	    -Wl,-Bsymbolic,-z,defs,-soname,$(@F) $(@D)/entries.c $^ -ldl -o $@
endef

$(SIM_DRIVER): $(SIM_OBJECTS)
	$(call link_driver)

# The driver of another release, such as $(BUILD)/sim-11000/libcuda.so.1 for CUDA 11.0.
$(BUILD)/sim-%/libcuda.so.1: $(SIM_OBJECTS)
	$(call link_driver,--version $*)

# NVML describes the same cards, so it takes the few functions that it needs from the driver's parts.
$(SIM)/libnvidia-ml.so.1: $(wildcard tests/sim/nvml/*.[ch]) \
                          $(call objects,$(patsubst %,tests/sim/driver/%.c,card shared support))
	$(call step,link)
	$(Q)$(CC) $(BASE_FLAGS) -I$(SIM)/generated $(CFLAGS) -fPIC -shared \
	    -Wl,-Bsymbolic,-z,defs,--gc-sections,-soname,$(@F) $(filter-out %.h,$^) -ldl -o $@

sim: $(SIM_DRIVER) $(SIM)/libnvidia-ml.so.1
