# The vramgov command.

SUITES += tests/cli

.PHONY: cli-programs
cli-programs: $(COMMAND) $(LIBRARY) $(HOST_LIBRARY) $(SIM_DRIVER)

test: cli-programs
test: $(call need,promtool)
