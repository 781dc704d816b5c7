/* A cubin is an ELF file, with a section .nv.info.<name> of small records for each kernel. NVIDIA
 * does not document them. tests/frameworks/test_cubins.py checks this reading against its tools. */
#include "tests/sim/driver/cubin.h"

#include <elf.h>

#include "tests/sim/driver/fatbin.h"
#include "tests/sim/driver/sim.h"

enum {
    FORMAT_WITH_PAYLOAD = 4,
    KPARAM_INFO = 0x17,
    KPARAM_INFO_V2 = 0x45, /* for kernels with more than 4 KiB of parameters */
    V1_SIZE_SHIFT = 18,
};

struct record {
    uint8_t format, attribute;
    uint16_t payload_size; /* or, in other formats, a value */
};

struct parameter_payload {
    uint32_t unread;
    uint16_t index, offset;
    uint32_t size_and_flags;
};

static Elf64_Ehdr header_of(const unsigned char *elf) {
    Elf64_Ehdr header;
    memcpy(&header, elf, sizeof header);
    return header;
}

static Elf64_Shdr section_of(const unsigned char *elf, size_t index) {
    Elf64_Shdr section;
    memcpy(&section, elf + header_of(elf).e_shoff + index * sizeof section, sizeof section);
    return section;
}

/* ELF keeps a count or an index that needs more than 16 bits in section 0. */
static size_t section_count(const unsigned char *elf) {
    return header_of(elf).e_shnum ? header_of(elf).e_shnum : section_of(elf, 0).sh_size;
}

static const char *section_names(const unsigned char *elf) {
    size_t index = header_of(elf).e_shstrndx;
    index = index == SHN_XINDEX ? section_of(elf, 0).sh_link : index;
    return (const char *)elf + section_of(elf, index).sh_offset;
}

/* The driver is given no size. The table of sections follows their contents. */
static size_t size_through_sections(const unsigned char *elf) {
    return header_of(elf).e_shoff + section_count(elf) * sizeof(Elf64_Shdr);
}

static bool is_elf(const void *image) {
    return strncmp(image, ELFMAG, SELFMAG) == 0;
}

bool cubin_load(const void *image, struct cubin *out) {
    if (is_elf(image)) {
        out->size = size_through_sections(image);
        out->bytes = memcpy(new_object(out->size), image, out->size);
        return true;
    }
    out->bytes = fatbin_unpack_cubin(image, &out->size);
    if (out->bytes && (!is_elf(out->bytes) || size_through_sections(out->bytes) > out->size))
        die("a fat binary holds a damaged cubin");
    return out->bytes != NULL;
}

bool cubin_find_kernel(const struct cubin *cubin, const char *name, struct cubin_kernel *out) {
    static const char PREFIX[] = ".nv.info.";
    const char *names = section_names(cubin->bytes);
    for (size_t i = 0, count = section_count(cubin->bytes); i < count; i++) {
        Elf64_Shdr section = section_of(cubin->bytes, i);
        const char *title = names + section.sh_name;
        if (strncmp(title, PREFIX, strlen(PREFIX)) != 0 ||
            strcmp(title + strlen(PREFIX), name) != 0)
            continue;
        if (section.sh_offset + section.sh_size > cubin->size)
            die("the cubin of %s is damaged", name);
        *out = (struct cubin_kernel){cubin->bytes + section.sh_offset, section.sh_size};
        return true;
    }
    return false;
}

bool cubin_parameter(struct cubin_kernel kernel, size_t index, size_t *offset, size_t *size) {
    struct record record;
    struct parameter_payload payload;
    for (size_t at = 0; at + sizeof record + sizeof payload <= kernel.size;) {
        memcpy(&record, kernel.records + at, sizeof record);
        memcpy(&payload, kernel.records + at + sizeof record, sizeof payload);
        at += sizeof record + (record.format == FORMAT_WITH_PAYLOAD ? record.payload_size : 0);
        bool is_parameter = record.attribute == KPARAM_INFO || record.attribute == KPARAM_INFO_V2;
        if (!is_parameter || payload.index != index)
            continue;
        *offset = payload.offset;
        *size = record.attribute == KPARAM_INFO ? payload.size_and_flags >> V1_SIZE_SHIFT
                                                : (uint16_t)payload.size_and_flags;
        return true;
    }
    return false;
}
