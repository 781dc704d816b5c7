# The stand-ins for Metal and MLX, and the Metal back end built for Linux to run on them.

METAL := $(BUILD)/metal
METAL_FLAGS = $(BASE_FLAGS) -isystem $(DEPS)/objc $(CFLAGS)
OBJC := $(DEPS)/objc/libobjc.so.4 -Wl,-rpath,$(abspath $(DEPS)/objc)

# vramgov knows Apple's own code by such a path.
METAL_STANDIN := $(METAL)/System/Library/libMetal.so
WITH_METAL := $(METAL_STANDIN) -Wl,-rpath,$(abspath $(dir $(METAL_STANDIN))) $(OBJC)

# $(call link_standin,FLAGS). A method has to take its selector, whether it needs it or not.
define link_standin
	$(call step,link)
	$(Q)$(CC) $(METAL_FLAGS) -Wno-unused-parameter -fPIC -shared \
	    -Wl,-Bsymbolic,-z,defs,-soname,$(@F) $(filter %.c,$^) $(1) -o $@
endef

$(METAL_STANDIN): $(wildcard tests/sim/metal/*) | $(call need,uthash objc)
	$(call link_standin,-fvisibility=hidden $(OBJC))

$(METAL)/libvramgov.so: $(METAL_SOURCES) $(wildcard os/linux*.c) $(HEADERS) $(METAL_STANDIN)
	$(call step,link)
	$(Q)$(LINK_LIBRARY) $(METAL_FLAGS) $(LIBRARY_FLAGS) -DVRAMGOV_METAL $(filter %.c,$^) \
	    $(WITH_METAL) -ldl -o $@

$(METAL)/growth: examples/growth/server.c examples/growth/metal.c $(METAL_STANDIN)
	$(call step,link)
	$(Q)$(CC) $(METAL_FLAGS) $(filter %.c,$^) $(WITH_METAL) -o $@

$(METAL)/lib%.so: tests/metal/programs/%.c $(METAL_STANDIN)
	$(call link_standin,$(WITH_METAL))

$(METAL)/os_layer: $(addprefix tests/metal/programs/,os_layer.c darwin_pipes.c darwin_pipes.h) \
                   os/linux_catch.c $(SHARED_SOURCES) $(HEADERS)
	$(call step,link)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) -include tests/metal/programs/darwin_pipes.h \
	    -fasynchronous-unwind-tables $(filter %.c,$^) -Wl,--wrap=write,--wrap=fcntl -ldl -o $@

MLX_SOURCES := tests/sim/mlx/allocator.c tests/sim/mlx/mlx.h
MLX_FLAGS_old := -DNAMES='"5metal"'
MLX_FLAGS_static := -DVISIBILITY= -s
MLX_FLAGS_unknown := -DUNKNOWN_METHODS

$(METAL)/libmlx-%.so: $(MLX_SOURCES) tests/sim/mlx/metal.c $(METAL_STANDIN)
	$(call link_standin,-fvisibility=hidden $(MLX_FLAGS_$*) $(WITH_METAL))

$(BUILD)/sim/libmlx-cuda.so: $(MLX_SOURCES) tests/sim/mlx/cuda.c $(SIM_DRIVER)
	$(call link_standin,-fvisibility=hidden -DUNKNOWN_METHODS $(SIM_DRIVER))

METAL_PROGRAMS := $(addprefix $(METAL)/,libvramgov.so growth os_layer libpytorch_mps.so libggml.so) \
                  $(foreach kind,new old static unknown,$(METAL)/libmlx-$(kind).so)
