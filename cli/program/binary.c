#include "cli/program/binary.h"

#include "base/units.h"
#include "cli/program/formats.h"
#include "cli/program/image.h"
#include "cli/words.h"

struct binary binary_inspect(const char *path) {
    struct binary binary = {0};
    struct span image = image_map(path);
    elf_inspect(image, &binary);
    mach_o_inspect(image, &binary);
    image_unmap(image);
    return binary;
}

bool binary_exports(const char *path, const char *symbol) {
    struct span image = image_map(path);
    bool exports = elf_exports(image, symbol);
    image_unmap(image);
    return exports;
}

const char *binary_architecture_names(unsigned architectures) {
    static const char *const NAMES[] = {"x86-64", "arm64", "arm64e", "another architecture"};
    const char *names = "";
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (architectures >> i & 1)
            names = string_format("%s%s%s", names, names[0] ? " and " : "", NAMES[i]);
    return names;
}
