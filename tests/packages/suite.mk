# The packages, installed as a user would install them, and the recipes in examples/deploy/.

.PHONY: test-packages old-glibc-examples

# Only conda-forge has a glibc 2.28 that runs, and Compose.
ifeq ($(shell command -v micromamba >/dev/null && uname -m),x86_64)
old-glibc-examples: $(call need,uthash cuda old-glibc)
	@$(MAKE) --silent BUILD=$(BUILD)/old-glibc CC="$(OLD_GLIBC_CC)" CFLAGS=-O0 \
	    $(addprefix $(BUILD)/old-glibc/examples/,growth heap)

test-packages: $(call need,compose)
endif

test-packages: all dist sim $(DEMO_PROGRAMS) old-glibc-examples \
               $(call need,pytest promtool kubernetes)
	@$(PYTEST) --numprocesses=2 tests/packages $(ARGS)
