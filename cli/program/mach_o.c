/* Headers and load commands are little-endian; the table of slices and the signature are not. */
#include "cli/program/formats.h"
#include "cli/program/image.h"

#define UNIVERSAL_MAGIC "\xca\xfe\xba\xbe"
#define SLICE_MAGIC "\xcf\xfa\xed\xfe"

enum {
    MAX_SLICES = 16, /* a Java class has the same magic, and then a larger number */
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

void mach_o_inspect(struct span image, struct binary *binary) {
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
