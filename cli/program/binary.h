/* What an ELF or Mach-O file says about loading a library into it. */
#pragma once

#include "base/text.h"

enum architecture {
    ARCHITECTURE_X86_64 = 1 << 0,
    ARCHITECTURE_ARM64 = 1 << 1,
    ARCHITECTURE_ARM64E = 1 << 2,
    ARCHITECTURE_OTHER = 1 << 3,
};

struct binary {
    unsigned architectures; /* enum architecture; none if it is in neither format */
    bool is_static;
    const char *loader; /* that an ELF file asks for, or NULL */
    bool is_hardened;   /* a Mach-O file's signature forbids inserted libraries */
};

struct binary binary_inspect(const char *path);

/* Whether a shared ELF library defines the symbol. */
bool binary_exports(const char *path, const char *symbol);

/* As in "x86-64 and arm64". */
const char *binary_architecture_names(unsigned architectures);
