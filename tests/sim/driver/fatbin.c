/* NVIDIA does not document the format. tests/frameworks/test_cubins.py checks this reading of it
 * against NVIDIA's own tools. */
#include "tests/sim/driver/fatbin.h"

#include <dlfcn.h>

#include "tests/sim/driver/sim.h"

#define WRAPPER_MAGIC 0x466243b1U
#define FATBIN_MAGIC 0xba55ed50U

enum {
    KIND_CUBIN = 2,
    PACKED_BY_LZ4 = 0x2000,
    PACKED_BY_ZSTD = 0x8000,
    CARD_ARCHITECTURE = 80,
};

struct wrapper {
    uint32_t magic, version;
    const struct header *fatbin;
};

struct header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t entries_size;
};

struct member {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t padded_size;
    uint32_t packed_size, unread_1[2], architecture, unread_2[2];
    uint64_t flags, unread_3, unpacked_size;
};

/* apt depends on both libraries, so even a bare Debian or Ubuntu has them, though no headers. */
static void *system_function(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW);
    void *function = handle ? dlsym(handle, name) : NULL;
    if (!function)
        die("%s is needed to read this program's kernels", library);
    return function;
}

static size_t unpack_lz4(const void *from, size_t size, void *to, size_t room) {
    int (*unpack)(const void *, void *, int, int) =
        system_function("liblz4.so.1", "LZ4_decompress_safe");
    return (size_t)unpack(from, to, (int)size, (int)room);
}

static size_t unpack_zstd(const void *from, size_t size, void *to, size_t room) {
    size_t (*unpack)(void *, size_t, const void *, size_t) =
        system_function("libzstd.so.1", "ZSTD_decompress");
    return unpack(to, room, from, size);
}

static unsigned char *unpack(const struct member *member, size_t *size) {
    const char *contents = (const char *)member + member->header_size;
    if (!(member->flags & (PACKED_BY_LZ4 | PACKED_BY_ZSTD))) {
        *size = member->padded_size;
        return memcpy(new_object(*size), contents, *size);
    }
    *size = member->unpacked_size;
    unsigned char *cubin = new_object(*size);
    size_t unpacked = (member->flags & PACKED_BY_LZ4 ? unpack_lz4 : unpack_zstd)(
        contents, member->packed_size, cubin, *size);
    if (unpacked != *size)
        die("a fat binary's cubin for sm_%u is damaged", member->architecture);
    return cubin;
}

static int distance_from_card(const struct member *member) {
    return abs((int)member->architecture - CARD_ARCHITECTURE);
}

/* Where a real driver would compile PTX for the card, another architecture's cubin serves here:
 * nothing is run, and the host passes the same arguments to all of them. */
static const struct member *nearest_cubin(const struct header *fatbin) {
    const struct member *nearest = NULL;
    const char *next = (const char *)fatbin + fatbin->header_size;
    for (const char *end = next + fatbin->entries_size; next < end;) {
        const struct member *member = (const struct member *)next;
        if (member->header_size < sizeof *member)
            die("a fat binary is damaged");
        if (member->kind == KIND_CUBIN &&
            (!nearest || distance_from_card(member) < distance_from_card(nearest)))
            nearest = member;
        next += member->header_size + member->padded_size;
    }
    return nearest;
}

/* strncmp, since the image may be a shorter text. No byte of either magic is 0. */
static bool starts_with(const void *image, uint32_t magic) {
    return strncmp(image, (const char *)&magic, sizeof magic) == 0;
}

unsigned char *fatbin_unpack_cubin(const void *image, size_t *size) {
    if (starts_with(image, WRAPPER_MAGIC))
        image = ((const struct wrapper *)image)->fatbin;
    const struct member *member = starts_with(image, FATBIN_MAGIC) ? nearest_cubin(image) : NULL;
    return member ? unpack(member, size) : NULL;
}
