# Spill under threads, failures and process life. A mutant is a build of the library that lacks one
# safeguard, to show that the stress notices.

SUITES += tests/stress
STRESS := $(TESTS)/stress-spill
STRESS_PARTS := $(call objects,$(patsubst %,tests/stress/programs/%.c,gpu block job actor \
                                                                      recording stall crew scene))
$(call objects,tests/stress/programs/gpu.c): tests/support/kernels.ptx

$(STRESS)/stress: $(call objects,tests/stress/programs/saboteur.c)
$(STRESS)/%: $(call objects,tests/stress/programs/%.c) $(STRESS_PARTS) $(SIM_DRIVER)
	$(call link_program)

$(STRESS)/no_gate.so: WRAPPED := submit_gate_close submit_gate_open
$(STRESS)/no_drain.so: WRAPPED := drain
$(STRESS)/one_context.so: WRAPPED := contexts_list
$(STRESS)/%.so: tests/stress/mutants/%.c $(LIBRARY_OBJECTS)
	$(call step,link)
	$(Q)$(LINK_LIBRARY) $(BASE_FLAGS) $(LIBRARY_FLAGS) $^ -ldl -o $@ $(WRAPPED:%=-Wl,--wrap=%)

.PHONY: stress-programs
stress-programs: $(LIBRARY) $(addprefix $(STRESS)/,stress every_failure torn life) \
                 $(addprefix $(STRESS)/,no_gate.so no_drain.so one_context.so)
	@:

test: stress-programs
