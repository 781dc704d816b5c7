#include "shim/host/label.h"

#include "shim/host/glibc.h"
#include "shim/host/marks.h"
#include "shim/os/os.h"

struct label {
    /* A mark outlives a block that glibc has unmapped, and its address may then be anyone's. */
    uint64_t seal;
    struct chunk chunk;
};

static uint64_t secret;

static struct label *label_of(const void *pointer) {
    return (struct label *)pointer - 1;
}

static uint64_t seal_for(const void *pointer) {
    return secret ^ (uintptr_t)pointer;
}

void label_prepare(void) {
    secret = (os_now_ns() ^ (uintptr_t)&secret) * UINT64_C(0x9e3779b97f4a7c15);
}

bool label_attach(void *pointer, struct extent block) {
    label_of(pointer)->seal = seal_for(pointer);
    glibc_write_chunk(&label_of(pointer)->chunk, block);
    return marks_set(pointer);
}

void label_detach(void *pointer) {
    marks_clear(pointer);
    *label_of(pointer) = (struct label){0};
}

struct extent label_read(const void *pointer) {
    return glibc_read_chunk(&label_of(pointer)->chunk);
}

bool label_is_genuine(const void *pointer) {
    return (uintptr_t)pointer % LABEL_ROOM == 0 && marks_has(pointer) &&
           label_of(pointer)->seal == seal_for(pointer);
}
