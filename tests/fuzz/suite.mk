# libFuzzer on whatever reads text or files from outside. Each program in targets/ says what it
# checks, and starts from the inputs in seeds/.
#
# make fuzz        FUZZ_SECONDS on each of FUZZ_TARGETS. What it learns is kept for the next run
# make fuzz-smoke  a few inputs from a fixed seed, so that the targets stay in order
#
# To repeat a failure, give the file that it names to the program in build/fuzz/.

.PHONY: fuzz fuzz-smoke
FUZZ := $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all

# The judges give no feedback: new paths through them are not new paths through the product.
$(FUZZ)/obj/%.o: % | $(call need,uthash cuda)
	$(Q)mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(BASE_FLAGS) $(FUZZ_FLAGS) $(if $(filter tests/%,$<),,-fsanitize=fuzzer-no-link) \
	    -MMD -MP -c $< -o $@
-include $(shell find $(FUZZ)/obj -name '*.d' 2>/dev/null)

# The readers are built for fuzzing. The rest of the product is as `make` builds it.
FUZZED := $(wildcard config/*.c) $(addprefix base/,text.c units.c uuid.c) shim/runtime/log.c \
          $(addprefix shim/service/,commands.c keep_free.c reconfigure.c) \
          $(addprefix cli/run/,elf_mach_o.c file_image.c script.c) \
          $(addprefix cli/top/,graphs.c screen.c) \
          $(wildcard state/*.c cli/status/*.c)
for_fuzzing = $(foreach source,$(1), \
                $(if $(filter $(source),$(FUZZED)),$(FUZZ),$(BUILD))/obj/$(source).o)

$(addprefix $(FUZZ)/,settings mailbox folder): $(call for_fuzzing,$(SHARED_SOURCES))
$(FUZZ)/report $(FUZZ)/program: $(call for_fuzzing,$(filter-out cli/main.c,$(COMMAND_SOURCES)))
# Without dlsym, which the sanitizers need before anything else can run.
$(FUZZ)/requests: $(call for_fuzzing,$(filter-out %/dlsym_entry.S,$(LIBRARY_OBJECTS:$(BUILD)/obj/%.o=%))) \
                  $(SIM_DRIVER)

# A target stands in for each function for which it has a __wrap_.
$(addprefix $(FUZZ)/,$(FUZZ_TARGETS)): $(FUZZ)/%: $(FUZZ)/obj/tests/fuzz/targets/%.c.o \
                                       $(FUZZ)/obj/tests/fuzz/fuzz.c.o $(FUZZ)/obj/tests/fuzz/judges.c.o
	$(call step,link)
	$(Q)$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--no-as-needed,-rpath,$(abspath $(BUILD)/sim) $^ \
	    $$(nm --defined-only $< | sed -n 's/.* T __wrap_/-Wl,--wrap=/p') -o $@

# $(call run_fuzzer,CORPUS,FLAGS)
define run_fuzzer
	$(Q)mkdir -p $(1)
	$(Q)$< -dict=tests/fuzz/words.dict -max_len=2400 -timeout=60 -artifact_prefix=$<- $(2) \
	    $(1) tests/fuzz/seeds/$* >$<.log 2>&1 || { tail -n 50 $<.log; exit 1; }
	@echo "  fuzz $*: $$(tail -n 1 $<.log)"
endef

fuzz: $(FUZZ_TARGETS:%=fuzz-long-%)
fuzz-long-%: $(FUZZ)/%
	$(call run_fuzzer,$(FUZZ)/corpus/$*,-max_total_time=$(FUZZ_SECONDS) -use_value_profile=1)

fuzz-smoke: $(FUZZ_TARGETS:%=fuzz-short-%)
fuzz-short-%: $(FUZZ)/%
	$(Q)rm -rf $(FUZZ)/smoke/$*
	$(call run_fuzzer,$(FUZZ)/smoke/$*,-seed=1 -runs=1000)
