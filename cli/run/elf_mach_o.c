/* Reads binaries by field offsets, since neither Linux nor macOS has the other's headers. */
#include <string.h>

#include "cli/run/run.h"

/* ELF. */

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

/* The fields of the ELF header that locate a table. */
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

/* The first row of the wanted type, or an empty span. */
static struct span find_row(struct span image, struct table table, struct field type,
                            uint64_t wanted) {
    for (uint64_t i = 0; i < get(image, table.count); i++) {
        struct span row = row_of(image, table, i);
        if (row.length == 0 || get(row, type) == wanted)
            return row;
    }
    return image_part(image, 0, 0);
}

static struct span contents_of(struct span image, struct span section) {
    return image_part(image, get(section, SECTION_OFFSET), get(section, SECTION_SIZE));
}

static bool elf_exports(struct span image, const char *symbol) {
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

static void elf_inspect(struct span image, struct binary *binary) {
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
    /* ld.so names no loader either, but takes a preload when it is run as a program. */
    binary->is_static = !binary->loader && !elf_exports(image, "_rtld_global");
}

/* Mach-O. Headers and load commands are little-endian; the slice table and signature are not. */

#define UNIVERSAL_MAGIC "\xca\xfe\xba\xbe"
#define SLICE_MAGIC "\xcf\xfa\xed\xfe"

enum {
    MAX_SLICES = 16, /* Java class files share the magic, with a larger number here */
    SLICE_COUNT_AT = 4,
    SLICES_AT = 8,
    SLICE_ROW_SIZE = 20,
    SLICE_OFFSET_AT = 8,
    SLICE_SIZE_AT = 12,

    CPU_AT = 4,
    CPU_SUBTYPE_AT = 8,
    COMMANDS_SIZE_AT = 20,
    COMMANDS_AT = 32,
    CPU_X86_64 = 0x01000007,
    CPU_ARM64 = 0x0100000c,
    SUBTYPE_ARM64E = 2,

    COMMAND_SIZE_AT = 4,
    COMMAND_OF_SIGNATURE = 0x1d,
    SIGNATURE_OFFSET_AT = 8,
    SIGNATURE_SIZE_AT = 12,

    BLOB_SIZE_AT = 4,
    BLOB_COUNT_AT = 8,
    BLOBS_AT = 12,
    BLOB_ROW_SIZE = 8,
    SLOT_OF_CODE_DIRECTORY = 0,
    SLOT_OF_ENTITLEMENTS = 5,
    DIRECTORY_FLAGS_AT = 12,
    FLAG_HARDENED_RUNTIME = 0x10000,
};

static enum architecture architecture_of(struct span slice) {
    uint64_t cpu = image_little_endian(slice, CPU_AT, 4);
    if (cpu != CPU_ARM64)
        return cpu == CPU_X86_64 ? ARCHITECTURE_X86_64 : ARCHITECTURE_OTHER;
    /* The subtype's top byte holds flags. */
    return image_little_endian(slice, CPU_SUBTYPE_AT, 3) == SUBTYPE_ARM64E ? ARCHITECTURE_ARM64E
                                                                           : ARCHITECTURE_ARM64;
}

static struct span signature_of(struct span slice) {
    struct span rest =
        image_part(slice, COMMANDS_AT, image_little_endian(slice, COMMANDS_SIZE_AT, 4));
    for (uint64_t size; (size = image_little_endian(rest, COMMAND_SIZE_AT, 4)) > 0;
         rest = image_part(rest, size, rest.length))
        if (image_little_endian(rest, 0, 4) == COMMAND_OF_SIGNATURE)
            return image_part(slice, image_little_endian(rest, SIGNATURE_OFFSET_AT, 4),
                              image_little_endian(rest, SIGNATURE_SIZE_AT, 4));
    return image_part(slice, 0, 0);
}

static struct span blob_in(struct span signature, uint64_t slot) {
    struct span rows = image_part(signature, BLOBS_AT,
                                  image_big_endian(signature, BLOB_COUNT_AT, 4) * BLOB_ROW_SIZE);
    for (size_t row = 0; row < rows.length; row += BLOB_ROW_SIZE) {
        uint64_t offset = image_big_endian(rows, row + 4, 4);
        if (image_big_endian(rows, row, 4) == slot)
            return image_part(signature, offset,
                              image_big_endian(signature, offset + BLOB_SIZE_AT, 4));
    }
    return image_part(signature, 0, 0);
}

static bool is_granted(struct span entitlements, const char *key) {
    while (entitlements.length > 0) {
        if (!image_contains(text_cut(&entitlements, '<'), key))
            continue;
        text_cut(&entitlements, '<'); /* the end of the key */
        return image_starts_with(entitlements, "true");
    }
    return false;
}

static bool is_hardened(struct span slice) {
    struct span signature = signature_of(slice);
    struct span directory = blob_in(signature, SLOT_OF_CODE_DIRECTORY);
    struct span entitlements = blob_in(signature, SLOT_OF_ENTITLEMENTS);
    return image_big_endian(directory, DIRECTORY_FLAGS_AT, 4) & FLAG_HARDENED_RUNTIME &&
           !(is_granted(entitlements, "com.apple.security.cs.allow-dyld-environment-variables") &&
             is_granted(entitlements, "com.apple.security.cs.disable-library-validation"));
}

static void inspect_slice(struct span slice, struct binary *binary) {
    if (!image_starts_with(slice, SLICE_MAGIC))
        return;
    binary->architectures |= architecture_of(slice);
    binary->is_hardened |= is_hardened(slice);
}

static void mach_o_inspect(struct span image, struct binary *binary) {
    inspect_slice(image, binary);
    uint64_t count = image_big_endian(image, SLICE_COUNT_AT, 4);
    if (!image_starts_with(image, UNIVERSAL_MAGIC) || count > MAX_SLICES)
        return;
    for (uint64_t i = 0; i < count; i++) {
        struct span row = image_part(image, SLICES_AT + i * SLICE_ROW_SIZE, SLICE_ROW_SIZE);
        inspect_slice(image_part(image, image_big_endian(row, SLICE_OFFSET_AT, 4),
                                 image_big_endian(row, SLICE_SIZE_AT, 4)),
                      binary);
    }
}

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
