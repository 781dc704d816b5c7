/* The readers behind binary.h. They go by offsets, since neither system has the other's headers. */
#pragma once

#include "cli/program/binary.h"

/* Each leaves `binary` alone if the image is not in its format. */
void elf_inspect(struct span image, struct binary *binary);
void mach_o_inspect(struct span image, struct binary *binary);

bool elf_exports(struct span image, const char *symbol);
