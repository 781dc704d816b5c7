.PHONY: lint format

C_FILES = $(shell find policy state shim cli examples tests -name '*.[ch]')
DARWIN_FILES = $(wildcard shim/os/darwin*.c) cli/doctor/facts_darwin.c
RUFF = $(DEPS)/lint/packages/bin/ruff

# clang 14 takes the KernelKit environment, which it does not know, for this target's.
DARWIN_FLAGS = -target arm64e-apple-macos$(OLDEST_MACOS) -isystem $(DARWIN_HEADERS) \
               '-D__is_target_environment(name)=0' -Wno-builtin-macro-redefined

# $(call tidy,FILES,FLAGS)
tidy = printf '%s\n' $(1) | xargs -P "$$(nproc)" -I{} \
       clang-tidy --quiet {} -- $(2) -fno-caret-diagnostics

lint: $(call need,uthash cuda cmocka objc zig lint) $(BUILD)/sim/generated/prototypes.h
	@for tool in clang-format clang-tidy; do command -v $$tool >/dev/null || \
	    { echo "make lint needs $$tool: apt-get install $$tool" >&2; exit 1; }; done
	@echo "  clang-format"; clang-format --dry-run --Werror $(C_FILES)
	@echo "  clang-tidy"; $(call tidy,$(filter-out $(DARWIN_FILES),$(filter %.c,$(C_FILES))), \
	    $(BASE_FLAGS) -I$(BUILD)/sim/generated -isystem $(DEPS)/cmocka -isystem $(DEPS)/objc)
	@echo "  clang-tidy for Darwin"; $(call tidy,$(DARWIN_FILES) shim/metal/entry.c cli/platform.c, \
	    $(COMMON_FLAGS) $(DARWIN_FLAGS))
	$(RUFF) format --check .
	$(RUFF) check .
	$(Q)$(call with,lint) $(PYTHON) -m mypy

format: $(call need,lint)
	$(Q)clang-format -i $(C_FILES)
	$(RUFF) format .
