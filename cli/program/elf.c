#include <string.h>

#include "cli/program/formats.h"
#include "cli/program/image.h"
#include "cli/words.h"

#define MAGIC "\177ELF"
#define MAGIC_64_BIT_LITTLE_ENDIAN MAGIC "\2\1"

struct field {
    unsigned offset, width;
};

static const struct field MACHINE = {18, 2};
static const struct field SEGMENT_TYPE = {0, 4}, SEGMENT_OFFSET = {8, 8}, SEGMENT_SIZE = {32, 8};
static const struct field SECTION_TYPE = {4, 4}, SECTION_OFFSET = {24, 8}, SECTION_SIZE = {32, 8},
                          SECTION_LINK = {40, 4};
static const struct field SYMBOL_NAME = {0, 4}, SYMBOL_SECTION = {6, 2};

/* The fields of the header that describe a table. */
struct table {
    struct field offset, row_size, count;
};

static const struct table SEGMENTS = {{32, 8}, {54, 2}, {56, 2}};
static const struct table SECTIONS = {{40, 8}, {58, 2}, {60, 2}};

enum {
    MACHINE_X86_64 = 62,
    MACHINE_AARCH64 = 183,
    SEGMENT_OF_LOADER = 3,
    SECTION_OF_DYNAMIC_SYMBOLS = 11,
    SYMBOL_SIZE = 24,
};

static uint64_t get(struct span record, struct field field) {
    return image_little_endian(record, field.offset, field.width);
}

static struct span row_of(struct span image, struct table table, uint64_t index) {
    uint64_t size = get(image, table.row_size);
    return image_part(image, get(image, table.offset) + index * size, size);
}

/* Empty if there is none. */
static struct span find_row(struct span image, struct table table, struct field type,
                            uint64_t wanted) {
    for (uint64_t i = 0; i < get(image, table.count); i++) {
        struct span row = row_of(image, table, i);
        if (row.length == 0 || get(row, type) == wanted)
            return row;
    }
    return image_part(image, 0, 0);
}

void elf_inspect(struct span image, struct binary *binary) {
    if (!image_starts_with(image, MAGIC))
        return;
    uint64_t machine =
        image_starts_with(image, MAGIC_64_BIT_LITTLE_ENDIAN) ? get(image, MACHINE) : 0;
    binary->architectures = machine == MACHINE_X86_64    ? ARCHITECTURE_X86_64
                            : machine == MACHINE_AARCH64 ? ARCHITECTURE_ARM64
                                                         : ARCHITECTURE_OTHER;
    if (machine == 0)
        return;
    struct span segment = find_row(image, SEGMENTS, SEGMENT_TYPE, SEGMENT_OF_LOADER);
    if (segment.length > 0)
        binary->loader =
            string_of(image_part(image, get(segment, SEGMENT_OFFSET), get(segment, SEGMENT_SIZE)));
    /* The loader asks for no loader either, and can be run as a program. */
    binary->is_static = !binary->loader && !elf_exports(image, "_rtld_global");
}

static struct span contents_of(struct span image, struct span section) {
    return image_part(image, get(section, SECTION_OFFSET), get(section, SECTION_SIZE));
}

bool elf_exports(struct span image, const char *symbol) {
    if (!image_starts_with(image, MAGIC_64_BIT_LITTLE_ENDIAN))
        return false;
    struct span section = find_row(image, SECTIONS, SECTION_TYPE, SECTION_OF_DYNAMIC_SYMBOLS);
    struct span symbols = contents_of(image, section);
    struct span names = contents_of(image, row_of(image, SECTIONS, get(section, SECTION_LINK)));
    size_t size = strlen(symbol) + 1;
    for (size_t offset = 0; offset < symbols.length; offset += SYMBOL_SIZE) {
        struct span row = image_part(symbols, offset, SYMBOL_SIZE);
        struct span name = image_part(names, get(row, SYMBOL_NAME), size);
        if (get(row, SYMBOL_SECTION) != 0 && name.length == size &&
            memcmp(name.start, symbol, size) == 0)
            return true;
    }
    return false;
}
