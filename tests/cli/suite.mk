# The vramgov command.

SUITES += tests/cli
CLI_TESTS := $(TESTS)/cli
CLI_SOURCES := tests/cli/programs

BYSTANDERS := $(addprefix $(CLI_TESTS)/bystander,-static -musl) $(CLI_TESTS)/bystander
$(CLI_TESTS)/bystander-static: LINKING := -static
$(CLI_TESTS)/bystander-musl: LINKING := -Wl,--dynamic-linker=/no/ld-musl.so.1
$(BYSTANDERS): $(CLI_SOURCES)/bystander.c
	$(call link_program,$(LINKING))

$(CLI_TESTS)/troubled/libcuda.so.1: $(CLI_SOURCES)/troubled_driver.c | $(call need,cuda)
	$(call link_program,$(SHARED))

# The command for Linux, with the behaviour that it has on macOS.
.PHONY: cli-programs command-as-on-a-mac
command-as-on-a-mac: $(call need,uthash cuda)
	@$(MAKE) --no-print-directory --silent BUILD=$(BUILD)/as-on-a-mac CPPFLAGS=-DON_A_MAC=1 \
	    CFLAGS=-O0 $(BUILD)/as-on-a-mac/vramgov

cli-programs: $(COMMAND) $(LIBRARY) $(HOST_LIBRARY) $(SIM_DRIVER) command-as-on-a-mac \
              $(BYSTANDERS) $(CLI_TESTS)/troubled/libcuda.so.1 \
              $(addprefix $(TESTS)/,routes libinterceptor.so faults/liblazy_allocator.so)

test: cli-programs
test-macos: command-as-on-a-mac
test: $(call need,promtool)
