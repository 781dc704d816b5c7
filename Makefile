# make               build/libvramgov.so
# make demo          the growth failure, without and with vramgov
# make test          unit, simulator and preload tests
# make test-clients  real PyTorch and tinygrad on the simulator (a large download, once)
# make lint          format and static checks; make format applies the formats
# make sim           the simulated driver and its stand-ins, for tests/sim/run

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= python3

.PHONY: all demo test test-clients lint format sim clean
.DELETE_ON_ERROR:
.SECONDARY:

LIBRARY := $(BUILD)/libvramgov.so
all: $(LIBRARY)

# Dependencies. $(call need,NAME...) is a prerequisite that fills build/deps/NAME.

DEPS := build/deps
need = $(foreach name,$(1),$(DEPS)/$(name)/ready)
with = PYTHONPATH=$(abspath $(DEPS)/$(1)/packages)

$(DEPS)/%/ready: scripts/deps.py $(wildcard scripts/requirements/*.txt)
	@$(PYTHON) scripts/deps.py $* $(@D)
	@touch $@

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wno-missing-field-initializers
BASE_FLAGS = -std=c11 -D_GNU_SOURCE -pthread -I. -isystem $(DEPS)/uthash \
             -isystem $(DEPS)/cuda/include $(WARNINGS)

# $(call step,WORD) starts a recipe with one short line. V=1 shows the commands too.
Q := $(if $(V),,@)
step = @mkdir -p $(@D); echo "  $(1) $@"

$(BUILD)/obj/%.o: % | $(call need,uthash cuda)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(OBJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

objects = $(1:%=$(BUILD)/obj/%.o)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# The library.

POLICY_SOURCES := $(wildcard policy/*.c)
SHIM_SOURCES := $(wildcard shim/*.c shim/cuda/*.c shim/adapters/*.c shim/adapters/*/*.c) \
                shim/os/posix.c $(wildcard shim/os/linux*)
LIBRARY_OBJECTS := $(call objects,$(POLICY_SOURCES) $(SHIM_SOURCES))

# Unwind tables let PyTorch's exceptions pass through the hooks.
$(LIBRARY_OBJECTS): OBJECT_FLAGS := -fPIC -fvisibility=hidden -ftls-model=initial-exec \
                                    -fasynchronous-unwind-tables

# -Bsymbolic: a hook's address is our own, whatever else is preloaded.
# nodelete: programs keep pointers to the hooks, and the worker runs this code.
$(LIBRARY): $(LIBRARY_OBJECTS)
	$(call step,link)
	$(Q)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-Bsymbolic,-z,nodelete,-z,defs $^ -ldl -o $@

include tests/sim/sim.mk tests/tests.mk

# The demo. It links to libcuda.so.1 by name, so it runs on a real driver as well.

$(BUILD)/examples/growth: examples/growth.c $(SIM_DRIVER)
	$(call step,link)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $^ -o $@

demo: $(LIBRARY) $(BUILD)/examples/growth
	@$(PYTHON) examples/demo.py $(BUILD)

# Checks.

C_FILES = $(shell find policy shim examples tests -name '*.[ch]')
RUFF = $(DEPS)/lint/packages/bin/ruff

lint: $(call need,uthash cuda cmocka lint) $(SIM_PROTOTYPES)
	@for tool in clang-format clang-tidy; do command -v $$tool >/dev/null || \
	    { echo "make lint needs $$tool: apt-get install $$tool" >&2; exit 1; }; done
	@echo "  clang-format"; clang-format --dry-run --Werror $(C_FILES)
	@echo "  clang-tidy"; printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I{} \
	    clang-tidy --quiet {} -- $(BASE_FLAGS) -I$(dir $(SIM_PROTOTYPES)) -isystem $(DEPS)/cmocka \
	    -fno-caret-diagnostics
	$(RUFF) format --check .
	$(RUFF) check .
	$(Q)$(call with,lint) $(PYTHON) -m mypy

format: $(call need,lint)
	$(Q)clang-format -i $(C_FILES)
	$(RUFF) format .

clean:
	rm -rf build
