# make dist: a tarball, a .deb and a wheel in build/dist/, all of the same binaries.

.PHONY: dist release-tree tarball deb wheel
VERSION = $(shell sed -n 's/^.define VRAMGOV_VERSION "\(.*\)"/\1/p' base/version.h)
MACHINE = $(shell uname -m)
MAINTAINER ?= The vramgov authors
OLDEST_GLIBC_MINOR := 28

DIST := $(BUILD)/dist
RELEASE := $(BUILD)/release
RELEASE_TREE = $(RELEASE)/packed/$(RELEASE_NAME)
RELEASE_NAME = vramgov-$(VERSION)-linux-$(MACHINE)

# The packages' files have the time of the last commit, so that they come out the same again.
COMMIT_TIME = $(or $(SOURCE_DATE_EPOCH),$(shell git log -1 --format=%ct 2>/dev/null || date +%s))

SYSROOT := $(RELEASE)/sysroot

# -pie, since the sysroot has the start file for nothing else. A later -shared overrides it.
RELEASE_CC = $(CC) --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib -L$(SYSROOT)/usr/lib -pie \
             -D__GLIBC_MINOR__=$(OLDEST_GLIBC_MINOR)

# -fPIC for the command too, or it gets copies of glibc's variables. The stubs do not say that
# `environ` is another name for `__environ`, so glibc would never fill that copy in.
RELEASE_CFLAGS := -O2 -fPIC -fstack-protector-strong
RELEASE_LDFLAGS := -s -Wl,-z,relro,-z,now,-z,noexecstack

$(SYSROOT)/ready: packaging/sysroot.py make/dist.mk scripts/requirements/zig.txt | $(call need,zig)
	$(call step,write)
	$(Q)rm -rf $(RELEASE)/obj
	$(Q)$(PYTHON) $< $(ZIG) 2.$(OLDEST_GLIBC_MINOR) $(@D)
	@touch $@

# WERROR: the headers are a recent glibc's, and may draw a warning that the machine's do not.
release-tree: $(SYSROOT)/ready $(call need,uthash cuda)
	$(Q)rm -rf $(dir $(RELEASE_TREE)) $(DIST)
	@echo "  build $(RELEASE_TREE)"; mkdir -p $(DIST)
	$(Q)$(MAKE) --no-print-directory install BUILD=$(RELEASE) DESTDIR=$(RELEASE_TREE) PREFIX=/ \
	    WERROR= CC="$(RELEASE_CC)" CFLAGS="$(RELEASE_CFLAGS)" LDFLAGS="$(RELEASE_LDFLAGS)" $(if $(V),,>/dev/null)
	$(Q)rm $(RELEASE_TREE)/lib/vramgov/folders.txt

tarball: release-tree
	$(Q)tar --create --gzip --file=$(DIST)/$(RELEASE_NAME).tar.gz --directory=$(dir $(RELEASE_TREE)) \
	    --sort=name --owner=0 --group=0 --numeric-owner --mtime=@$(COMMIT_TIME) $(RELEASE_NAME)

deb: release-tree
ifeq ($(shell command -v dpkg-deb),)
	@echo "  no .deb is made, since this machine has no dpkg-deb" >&2
else
	$(Q)VERSION=$(VERSION) GLIBC=2.$(OLDEST_GLIBC_MINOR) MAINTAINER=$(call quoted,$(MAINTAINER)) \
	    SOURCE_DATE_EPOCH=$(COMMIT_TIME) packaging/deb.sh $(RELEASE_TREE) $(DIST)
endif

wheel: release-tree $(call need,hatchling)
	$(Q)WHEEL_TREE=$(RELEASE_TREE) WHEEL_PLATFORM=manylinux_2_$(OLDEST_GLIBC_MINOR)_$(MACHINE) \
	    SOURCE_DATE_EPOCH=$(COMMIT_TIME) $(call with,hatchling) \
	    $(PYTHON) -m hatchling build --target wheel --directory $(DIST) >$(RELEASE)/wheel.log 2>&1 || \
	    { cat $(RELEASE)/wheel.log; false; }

dist: tarball deb wheel
	$(Q)cd $(DIST) && sha256sum vramgov* >SHA256SUMS
	@printf '  write %s\n' $(DIST)/*
