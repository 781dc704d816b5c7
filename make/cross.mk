# The dylib and the command, cross-built with zig, which brings Darwin's C headers. Its linker cannot make
# an arm64e slice.

.PHONY: macos
MACOS := $(BUILD)/macos
ZIG = $(DEPS)/zig/packages/ziglang/zig
DARWIN_HEADERS = $(DEPS)/zig/packages/ziglang/lib/libc/include/any-darwin-any

$(MACOS)/slices/%.dylib: $(DYLIB_SOURCES) $(HEADERS) $(shell find make/stubs -name '*.tbd') \
                         | $(call need,uthash zig)
	$(call step,link)
	$(Q)$(ZIG) cc -target $*-macos.$(OLDEST_MACOS) -O2 -L make/stubs -F make/stubs \
	    $(DYLIB_SOURCES) $(DYLIB_FLAGS) -Wl,-headerpad,0x1000 -o $@

# The checksum is for zig's cache, which does not see the files that the assembler takes in.
$(MACOS)/slices/%.command: $(MAC_COMMAND_SOURCES) $(COMPLETION_SCRIPTS) $(HEADERS) \
                           | $(call need,uthash zig)
	$(call step,link)
	$(Q)$(ZIG) cc -target $*-macos.$(OLDEST_MACOS) -O2 $(MAC_COMMAND_SOURCES) $(COMMON_FLAGS) \
	    -DCHECKSUM="$$(cat $(COMPLETION_SCRIPTS) | cksum)" -Wl,-headerpad,0x1000 -o $@

$(MACOS)/libvramgov.dylib: $(MACOS)/slices/x86_64.dylib $(MACOS)/slices/aarch64.dylib
$(MACOS)/vramgov: $(MACOS)/slices/x86_64.command $(MACOS)/slices/aarch64.command
$(MACOS)/libvramgov.dylib $(MACOS)/vramgov:
	$(call step,join)
	$(Q)$(PYTHON) scripts/universal.py $@ $^
	$(Q)chmod +x $@

macos: $(MACOS)/libvramgov.dylib $(MACOS)/vramgov

# The slice that a Mac's own build adds, and that dyld prefers. It is only inspected: zig's clang
# compiles it, and Apple's linker from conda-forge links it.
ARM64E_OBJECTS := $(DYLIB_SOURCES:%=$(MACOS)/arm64e/%.o)
LD64 = $(DEPS)/ld64/prefix/bin/arm64-apple-darwin20.0.0-ld
ZIG_LIBRARIES = $(DEPS)/zig/packages/ziglang/lib

$(MACOS)/arm64e/%.o: % $(HEADERS) | $(call need,uthash zig)
	@mkdir -p $(@D)
	$(Q)$(ZIG) clang -target arm64e-apple-macos$(OLDEST_MACOS) -isystem $(ZIG_LIBRARIES)/include \
	    -isystem $(DARWIN_HEADERS) -O2 $(COMMON_FLAGS) -DVRAMGOV_METAL -fvisibility=hidden \
	    -c $< -o $@

# This linker rejects a stub that names a newer architecture than it knows.
$(MACOS)/arm64e/libSystem.tbd: $(call need,zig)
	@mkdir -p $(@D)
	$(Q)sed 's/arm64e\.x1-/arm64-/g' $(ZIG_LIBRARIES)/libc/darwin/libSystem.tbd >$@

$(MACOS)/arm64e/libvramgov.dylib: $(ARM64E_OBJECTS) $(MACOS)/arm64e/libSystem.tbd | $(call need,ld64)
	$(call step,link)
	$(Q)$(LD64) -dylib -arch arm64e -platform_version macos $(OLDEST_MACOS) $(OLDEST_MACOS) \
	    -fatal_warnings -adhoc_codesign -install_name @rpath/libvramgov.dylib -Z -L make/stubs \
	    -F make/stubs $^ -lobjc -framework Metal -o $@

ifeq ($(shell command -v micromamba >/dev/null && uname -m),x86_64)
test-macos: $(MACOS)/arm64e/libvramgov.dylib $(call need,actionlint)
endif
