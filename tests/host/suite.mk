# The host library, on real memory. The kernel is the judge.

SUITES += tests/host
HOST_TESTS := $(TESTS)/host
HOST_PROGRAMS := tests/host/programs
HOST_TEST_HEADERS := $(wildcard $(HOST_PROGRAMS)/*.h) $(PROGRAM_HEADERS)

# The compiler must drop no allocation.
AS_WRITTEN := -fno-builtin

SCENARIO_PARTS := $(call objects,$(patsubst %,$(HOST_PROGRAMS)/%.c,scenario kernel contents))
$(SCENARIO_PARTS): OBJECT_FLAGS := $(AS_WRITTEN)

# -rdynamic lets a program's own functions stand in for a library's.
$(HOST_TESTS)/%: $(HOST_PROGRAMS)/%.c $(SCENARIO_PARTS) $(HOST_TEST_HEADERS)
	$(call link_program,$(AS_WRITTEN) -fPIC -rdynamic)

$(HOST_TESTS)/lib%.so: $(HOST_PROGRAMS)/%.c $(HOST_TEST_HEADERS)
	$(call link_program,$(AS_WRITTEN) $(SHARED))

$(HOST_TESTS)/forks $(HOST_TESTS)/life: $(HOST_TESTS)/libneighbour.so
$(HOST_TESTS)/gpu: $(SIM_DRIVER)

# Without tail calls, it hides the real caller from the library after it, as a profiler does.
$(HOST_TESTS)/libwrapper.so: $(FAULT_SOURCES)/lazy_allocator.c $(PROGRAM_HEADERS)
	$(call link_program,$(SHARED) -fno-optimize-sibling-calls)

# Plug-ins that go round vramgov: by importing an allocator's own function, or by linking to it.
$(HOST_TESTS)/libimports_%.so: $(HOST_PROGRAMS)/plugin.c $(HOST_TEST_HEADERS)
	$(call link_program,$(SHARED) -DOWN_FREE=$*)

$(HOST_TESTS)/liblinks_%.so: $(HOST_PROGRAMS)/plugin.c $(HOST_TEST_HEADERS) \
                             | $(call need,allocators)
	$(call link_program,$(SHARED) -Xlinker --no-as-needed $(DEPS)/allocators/lib$**)

.PHONY: host-programs
host-programs: $(HOST_LIBRARY) $(FAULTS)/liblazy_allocator.so $(call need,allocators) \
               $(addprefix $(HOST_TESTS)/,family edges cache idle small_calls stress forks life) \
               $(addprefix $(HOST_TESTS)/,side_doors leftovers gpu libplugin.so libwrapper.so) \
               $(addprefix $(HOST_TESTS)/,harm limits sandboxes random_program) \
               $(HOST_TESTS)/libthread_storage.so \
               $(patsubst %,$(HOST_TESTS)/libimports_%.so,sdallocx mi_free tc_free) \
               $(patsubst %,$(HOST_TESTS)/liblinks_%.so,jemalloc mimalloc tcmalloc)

define link_cxx
	$(call step,link)
	$(Q)$(CXX) -std=c++17 -pthread -I. $(WARNINGS) -Wno-sized-deallocation $(AS_WRITTEN) \
	    $(CFLAGS) $(filter %.cc %.o,$^) $(1) -ldl -o $@
endef

$(HOST_TESTS)/%: $(HOST_PROGRAMS)/%.cc $(HOST_PROGRAMS)/operators.hh $(SCENARIO_PARTS) \
                 $(HOST_TEST_HEADERS)
	$(call link_cxx)

$(HOST_TESTS)/libcxx_plugin.so: $(HOST_PROGRAMS)/cxx_plugin.cc
	$(call link_cxx,$(SHARED))

$(HOST_TESTS)/libcxx_plugin_static.so: $(HOST_PROGRAMS)/cxx_plugin.cc
	$(call link_cxx,$(SHARED) -static-libstdc++)

ifneq ($(shell command -v $(CXX)),)
host-programs: $(addprefix $(HOST_TESTS)/,operators own_operators cxx_host) \
               $(addprefix $(HOST_TESTS)/,libcxx_plugin.so libcxx_plugin_static.so)
endif

# These are also built for aarch64 and for an old glibc.
interposition-programs: $(HOST_LIBRARY) $(addprefix $(HOST_TESTS)/,family side_doors libplugin.so)

test: host-programs
test-clients: $(HOST_LIBRARY)
