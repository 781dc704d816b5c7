# The unit and preload suites on other builds. `make test` is one more: gcc at -O2.
#
#   make test-variants
#   make test-variant-thread                            one alone
#   make test-variant-thread SUITES="tests/ledger"      other suites

VARIANTS := clang fedora address thread
.PHONY: test-variants test-variant-clang test-variant-fedora test-variant-address
.PHONY: test-variant-thread variant-tests
SUITES_ARE_CHOSEN := $(filter command,$(origin SUITES))

# gcc's ASan and UBSan are two runtimes, of which the second ignores log_path. clang's are one.
VARIANT_clang := CC=clang CFLAGS="-O2 -g"
VARIANT_address = CC=clang SANITIZER=address SANITIZER_RUNTIME=$(CLANG_ASAN) \
                  CFLAGS="-O0 $(SANITIZED) -fsanitize=address,undefined -fno-sanitize-recover=all \
                          -shared-libasan -Wl,-rpath,$(dir $(CLANG_ASAN)) -Qunused-arguments"
VARIANT_thread = CC=gcc SANITIZER=thread SANITIZER_RUNTIME=$(GCC_TSAN) \
                 CFLAGS="-O0 $(SANITIZED) -fsanitize=thread"

# What Fedora builds its packages with, and Ubuntu's -Bsymbolic-functions.
VARIANT_fedora = CC=gcc CFLAGS="$(FEDORA_CFLAGS)" LDFLAGS="$(FEDORA_LDFLAGS)"
FEDORA_CFLAGS = -O2 -flto=auto -ffat-lto-objects -fexceptions -g -pipe -Wall \
                -Werror=format-security -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3 \
                -Wp,-D_GLIBCXX_ASSERTIONS -fstack-protector-strong -fasynchronous-unwind-tables \
                -fstack-clash-protection -fno-omit-frame-pointer \
                $(if $(filter x86_64,$(MACHINE)),-fcf-protection,-mbranch-protection=standard)
FEDORA_LDFLAGS := -Wl,-z,relro,--as-needed,-z,pack-relative-relocs,-z,now,-Bsymbolic-functions

# -fno-lto: --wrap does not reach into what is optimised at link time.
SANITIZED := -g -fno-lto -DVRAMGOV_CHECK_LOCKS
CLANG_ASAN = $(shell clang -print-file-name=libclang_rt.asan-$(MACHINE).so)
GCC_TSAN = $(realpath $(shell gcc -print-file-name=libtsan.so))

# The simulator is not what is being tested, so each variant links to the plain build's.
SHARED_WITH_VARIANTS := sim/libcuda.so.1 sim/libnvidia-ml.so.1 sim-11000/libcuda.so.1 \
                        sim-99000/libcuda.so.1 tests/early_dlsym.o tests/shared_descriptors.o

$(TESTS)/early_dlsym.o $(TESTS)/shared_descriptors.o: $(TESTS)/%.o: tests/variants/%.c \
                                                      | $(call need,uthash)
	$(call step,compile)
	$(Q)$(CC) $(COMMON_FLAGS) -fPIC -fvisibility=hidden -c $< -o $@

# What `make test` builds in yet other ways.
NOT_IN_VARIANTS := interposition-O0 interposition-aarch64 old-glibc-programs

$(VARIANTS:%=test-variant-%): test-variant-%: $(addprefix $(BUILD)/,$(SHARED_WITH_VARIANTS))
	@echo "  variant $*"; mkdir -p $(BUILD)/variants/$*
	$(Q)cd $(BUILD) && for file in $(SHARED_WITH_VARIANTS); do \
	    mkdir -p variants/$*/$${file%/*} && ln -sfr $$file variants/$*/$$file; done
	$(Q)$(MAKE) --no-print-directory BUILD=$(BUILD)/variants/$* VARIANT=$* $(VARIANT_$*) \
	    $(SHARED_WITH_VARIANTS:%=--old-file=$(BUILD)/variants/$*/%) \
	    $(NOT_IN_VARIANTS:%=--old-file=%) $(if $(SUITES_ARE_CHOSEN),test,variant-tests)

test-variants:
	@for variant in $(VARIANTS); do \
	    $(MAKE) --no-print-directory test-variant-$$variant || exit; done

# Inside a variant.

variant-tests: preload-programs $(if $(SANITIZER),$(TESTS)/libplanted.so)
	@$(call run_suites,tests/unit tests/preload $(VARIANT_SUITES))

# These flags change how the host library binds, so its own suite runs too.
ifeq ($(VARIANT),fedora)
variant-tests: $(COMMAND) host-programs
VARIANT_SUITES := $(addprefix tests/host/test_host_,exports.py family.py side_doors.py)
endif

ifeq ($(SANITIZER),thread)
LINK_LIBRARY += $(TESTS)/shared_descriptors.o -Wl,--wrap=close_range
endif

ifdef SANITIZER
VARIANT_SUITES := tests/variants
LINK_LIBRARY += $(TESTS)/early_dlsym.o -Wl,--wrap=dlsym_route,--wrap=os_dlsym_in_line

$(TESTS)/libplanted.so: tests/variants/planted.c
	$(call link_program,$(SHARED))

# A sanitizer needs a dynamic program.
$(TESTS)/cli/bystander%: override CFLAGS := -O2
endif
