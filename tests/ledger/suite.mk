# The books against the simulator's. These programs look inside a build of the library that differs
# only in having probe.c linked in.

SUITES += tests/ledger
LEDGER := $(TESTS)/ledger
LEDGER_PROGRAMS := tests/ledger/programs

$(LEDGER)/libvramgov.so: $(LEDGER_PROGRAMS)/probe.c $(LEDGER_PROGRAMS)/probe.h $(LIBRARY_OBJECTS)
	$(call step,link)
	$(Q)$(LINK_LIBRARY) $(BASE_FLAGS) $(LIBRARY_FLAGS) $(filter-out %.h,$^) -ldl -o $@ \
	    -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free

$(LEDGER)/%: $(LEDGER_PROGRAMS)/%.c $(LEDGER_PROGRAMS)/routes.c $(wildcard $(LEDGER_PROGRAMS)/*.h) \
             $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

test: $(addprefix $(LEDGER)/,libvramgov.so random_operations every_failure) \
      $(SIM)/libnvidia-ml.so.1 $(call need,cuda-newest)
