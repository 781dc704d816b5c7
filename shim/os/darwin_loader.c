#include "shim/os/os.h"

#include <dlfcn.h>
#include <mach-o/dyld.h>
#include <mach-o/getsect.h>
#include <string.h>

os_dlsym_fn *os_dlsym(void) {
    return dlsym;
}

/* The segment __TEXT starts with the image's header, and holds all of its code. */
struct os_image os_image_at(const void *address) {
    Dl_info place;
    unsigned long size = 0;
    if (!dladdr(address, &place) || !getsegmentdata(place.dli_fbase, "__TEXT", &size))
        return (struct os_image){""};
    uintptr_t start = (uintptr_t)place.dli_fbase;
    return (struct os_image){place.dli_fname, start, start + size};
}

bool os_image_mentions(struct os_image image, const char *text) {
    unsigned long size = 0;
    const void *header = (const void *)image.start;
    const uint8_t *strings = header ? getsectiondata(header, "__TEXT", "__cstring", &size) : NULL;
    return strings && memmem(strings, size, text, strlen(text));
}

struct os_export os_export_at(const void *address) {
    Dl_info place;
    bool is_named = dladdr(address, &place) && place.dli_sname && place.dli_saddr == address;
    return (struct os_export){is_named ? place.dli_sname : "", 0};
}

bool os_has_library_like(const char *text) {
    const char *path;
    for (uint32_t i = 0; (path = _dyld_get_image_name(i)); i++)
        if (strstr(path, text))
            return true;
    return false;
}

uint64_t os_library_generation(void) {
    return _dyld_image_count();
}
