# The library's side of the state folder: what it reports, and the orders that it takes.

SUITES += tests/state
STATE_TESTS := $(TESTS)/state

$(STATE_TESTS)/%: tests/state/programs/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program,-fno-builtin)

.PHONY: state-programs
state-programs: $(COMMAND) $(LIBRARY) $(HOST_LIBRARY) $(METAL_PROGRAMS) stress-programs \
                $(addprefix $(STATE_TESTS)/,crowd daemon forker headless thief) \
                $(addprefix $(TESTS)/,libdependency.so libibverbs.so.1)

test: state-programs
