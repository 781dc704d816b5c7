#include "shim/os/linux.h"

#include <string.h>

#include "shim/os/linux_walk.h"

struct search {
    const void *address;
    const char *text; /* optional */
    struct os_image image;
    bool has_text;
};

static struct os_image span_of(const struct dl_phdr_info *library) {
    struct os_image image = {library->dlpi_name, UINTPTR_MAX, 0};
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD) {
            image.start = start < image.start ? start : image.start;
            image.end = end > image.end ? end : image.end;
        }
    }
    return image;
}

static bool mentions(const struct dl_phdr_info *library, const char *text) {
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        const void *start = (const void *)(library->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem(start, segment->p_memsz, text, strlen(text)))
            return true;
    }
    return false;
}

static int examine(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    struct os_image image = span_of(library);
    if (!os_image_holds(image, search->address))
        return 0;
    search->image = image;
    search->has_text = search->text && mentions(library, search->text);
    return 1;
}

struct os_image os_image_at(const void *address) {
    struct search search = {address, .image = {""}};
    os_walk_libraries(examine, &search);
    return search.image;
}

bool os_image_mentions(struct os_image image, const char *text) {
    struct search search = {(const void *)image.start, text};
    os_walk_libraries(examine, &search);
    return search.has_text;
}

static int path_contains(struct dl_phdr_info *library, size_t size, void *text) {
    (void)size;
    return strstr(library->dlpi_name, text) != NULL;
}

bool os_has_library_like(const char *text) {
    return os_walk_libraries(path_contains, (void *)text);
}
