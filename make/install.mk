# make install and make uninstall, on Linux and on a Mac.

.PHONY: install uninstall
PREFIX ?= /usr/local

# One word for the shell, whatever is in it.
quoted = '$(subst ','\'',$(1))'
PLACE = $(call quoted,$(DESTDIR)) $(call quoted,$(PREFIX))

# SOURCE:FOLDER. The command comes last, so that a new one never finds old libraries.
INSTALLED = $(addsuffix :lib/vramgov,$(LIBRARY) $(HOST_LIBRARY)) \
            LICENSE:share/doc/vramgov \
            cli/vramgov.1:share/man/man1 \
            cli/completion/_vramgov:share/zsh/site-functions \
            cli/completion/vramgov.bash:share/bash-completion/completions \
            cli/completion/vramgov.fish:share/fish/vendor_completions.d \
            $(COMMAND):bin

install: $(LIBRARY) $(HOST_LIBRARY) $(COMMAND)
	$(Q)packaging/place.sh install $(PLACE) $(INSTALLED)

uninstall:
	$(Q)packaging/place.sh uninstall $(PLACE) $(INSTALLED)
