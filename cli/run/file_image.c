#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/run/run.h"

static const struct span EMPTY = {"", 0};

struct span image_map(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return EMPTY;
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return EMPTY;
    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    return bytes == MAP_FAILED ? EMPTY : (struct span){bytes, (size_t)info.st_size};
}

void image_unmap(struct span image) {
    if (image.length > 0)
        munmap((void *)image.start, image.length);
}

struct span image_part(struct span image, uint64_t offset, uint64_t length) {
    if (offset > image.length)
        return EMPTY;
    return (struct span){image.start + offset, min_u64(length, image.length - offset)};
}

uint64_t image_little_endian(struct span image, uint64_t offset, size_t width) {
    struct span field = image_part(image, offset, width);
    uint64_t number = 0;
    for (size_t i = field.length; i > 0; i--)
        number = number << 8 | (unsigned char)field.start[i - 1];
    return field.length == width ? number : 0;
}

uint64_t image_big_endian(struct span image, uint64_t offset, size_t width) {
    return __builtin_bswap64(image_little_endian(image, offset, width)) >> (64 - 8 * width);
}

bool image_starts_with(struct span image, const char *text) {
    return image.length >= strlen(text) && memcmp(image.start, text, strlen(text)) == 0;
}

bool image_contains(struct span image, const char *text) {
    return memmem(image.start, image.length, text, strlen(text)) != NULL;
}
