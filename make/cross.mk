# The dylib and the command, cross-built with zig, which brings Darwin's C headers. It cannot make an
# arm64e slice.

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
