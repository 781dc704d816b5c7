# The library, the demo and the tests on a Mac, whose make is GNU make 3.81.

LIBRARY := $(BUILD)/libvramgov.dylib

# dyld kills a process whose architecture an inserted library lacks, and Apple's own programs, which
# a server may start, are arm64e.
ARCHITECTURES := -arch arm64 -arch arm64e -arch x86_64

# Warnings are not errors here, since CI has not seen this compiler. The file is renamed into
# place: the kernel remembers a signature by inode, and kills whatever loads a rewritten file.
$(LIBRARY): $(DYLIB_SOURCES) $(HEADERS) | $(call need,uthash)
	$(call step,link)
	$(Q)$(CC) $(ARCHITECTURES) -mmacosx-version-min=$(OLDEST_MACOS) $(CPPFLAGS) $(CFLAGS) \
	    $(LDFLAGS) $(DYLIB_SOURCES) $(DYLIB_FLAGS) -Wno-error -o $@.new
	$(Q)codesign --force --sign - --identifier libvramgov $@.new
	$(Q)mv -f $@.new $@

$(COMMAND): $(MAC_COMMAND_SOURCES) $(COMPLETION_SCRIPTS) $(HEADERS) | $(call need,uthash)
	$(call step,link)
	$(Q)$(CC) -mmacosx-version-min=$(OLDEST_MACOS) $(COMMON_FLAGS) -Wno-error $(CPPFLAGS) $(CFLAGS) \
	    $(LDFLAGS) $(MAC_COMMAND_SOURCES) -o $@

# Without CoreGraphics, a command-line program has no default device.
$(BUILD)/examples/growth: examples/growth/server.c examples/growth/metal.c
	$(call step,link)
	$(Q)$(CC) -std=c11 -I. $(CFLAGS) $^ -lobjc -framework Metal -framework CoreGraphics -o $@

$(TESTS)/latch_test: shim/latch.c shim/lanes.c shim/os/posix.c
$(TESTS)/%_test: tests/unit/%_test.c tests/unit/unit.h $(POLICY_SOURCES) $(HEADERS) \
                 | $(call need,uthash cmocka)
	$(call step,link)
	$(Q)$(CC) $(COMMON_FLAGS) -Wno-error $(CFLAGS) -isystem $(DEPS)/cmocka $(filter %.c,$^) \
	    $(DEPS)/cmocka/libcmocka.dylib -o $@

test: $(LIBRARY) $(UNIT_TESTS) $(BUILD)/examples/growth $(call need,pytest)
	@$(PYTEST) tests/unit tests/metal $(ARGS)
