/* Device addresses and the bytes behind them. The addresses are mapped to nothing in the host
 * process, so CPU code that touches one crashes, as it would on a real card. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/driver/sim.h"

#define FIRST_ADDRESS ((CUdeviceptr)0x20 << 40)
#define END_ADDRESS ((CUdeviceptr)0x30 << 40)

/* The last addresses are for small blocks, with an arena for each context. */
#define ARENA_SIZE ((CUdeviceptr)64 << 30)
#define FIRST_ARENA (END_ADDRESS - MOST_CONTEXTS * ARENA_SIZE)

/* Bytes are stored XORed with this, so that untouched pages read as junk and cost nothing. */
#define JUNK 0xa5

static struct region *regions; /* by address */
static struct recycler backings;

struct backing *backing_create(CUdevice device, size_t size, size_t charged) {
    struct backing *backing = recycler_take(&backings, sizeof *backing);
    *backing =
        (struct backing){device, size, charged, .references = 1, .descriptor = -1, .mask = JUNK};
    return backing;
}

struct backing *backing_import(CUdevice device, size_t size) {
    device_take(IMPORTED, size);
    struct backing *backing = backing_create(device, size, size);
    backing->is_imported = true;
    return backing;
}

void backing_release(struct backing *backing) {
    if (--backing->references > 0)
        return;
    if (backing->bytes)
        munmap(backing->bytes, backing->size);
    if (backing->descriptor >= 0)
        close(backing->descriptor);
    device_give_back(backing->is_imported ? IMPORTED : backing->device, backing->charged);
    recycler_give(&backings, backing);
}

static void *map_near(CUdeviceptr address, size_t size) {
    return mmap((void *)address, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* A sanitizer may keep these addresses for itself, and then only copies reach the bytes. */
void region_open_to_host(struct region *region) {
    void *bytes = map_near(region->base, region->size);
    region->backing->bytes = bytes == MAP_FAILED ? NULL : bytes;
    region->backing->mask = 0;
}

static unsigned char *bytes_of(struct backing *backing) {
    if (!backing->bytes)
        backing->bytes = map_near(0, backing->size);
    if (backing->bytes == MAP_FAILED)
        die("cannot back %zu bytes of device memory", backing->size);
    return backing->bytes;
}

static CUdeviceptr placed(CUdeviceptr address, size_t size, size_t alignment) {
    address = round_up(address, alignment);
    bool crosses_page = address >= FIRST_ARENA && address % LARGE_PAGE + size > LARGE_PAGE;
    return crosses_page ? round_up(address, LARGE_PAGE) : address;
}

static struct region *create_between(CUdeviceptr first, CUdeviceptr end, enum region_kind kind,
                                     size_t size, size_t alignment) {
    static uint64_t last_buffer_id;
    if (size > end - first)
        return NULL;
    CUdeviceptr base = round_up(first, alignment);
    struct region *above = regions;
    for (; above && base + size > above->base; above = above->next)
        if (above->base >= first)
            base = placed(above->base + above->size, size, alignment);
    if (base + size > end)
        return NULL;
    struct region *region = new_object(sizeof *region);
    *region = (struct region){kind, base, size, ++last_buffer_id, .is_accessible = true};
    DL_PREPEND_ELEM(regions, above, region);
    return region;
}

struct region *region_create(enum region_kind kind, size_t size, size_t alignment) {
    return create_between(FIRST_ADDRESS, FIRST_ARENA, kind, size, alignment);
}

struct region *region_create_small(CUcontext context, size_t size, size_t alignment) {
    CUdeviceptr arena = FIRST_ARENA + (CUdeviceptr)context_slot(context) * ARENA_SIZE;
    struct region *region =
        create_between(arena, arena + ARENA_SIZE, REGION_PLAIN, size, alignment);
    if (!region)
        return NULL;
    const struct region *neighbours[] = {region->prev, region->next};
    for (int i = 0; i < 2 && !region->page; i++)
        if (neighbours[i] && neighbours[i]->base / LARGE_PAGE == region->base / LARGE_PAGE)
            region->page = neighbours[i]->page;
    if (region->page)
        region->page->references++;
    return region;
}

void region_destroy(struct region *region) {
    if (region->page)
        backing_release(region->page);
    if (region->backing)
        backing_release(region->backing);
    DL_DELETE(regions, region);
    free(region);
}

void region_destroy_all_of(CUcontext context) {
    struct region *region, *next;
    DL_FOREACH_SAFE(regions, region, next) {
        if (region->context == context)
            region_destroy(region);
    }
}

static struct region *find_in(struct region *list, CUdeviceptr address) {
    while (list && address - list->base >= list->size)
        list = list->next;
    return list;
}

struct region *region_around(CUdeviceptr address) {
    return find_in(regions, address);
}

struct region *region_backed_at(CUdeviceptr address) {
    struct region *region = region_around(address);
    return region && region->kind == REGION_RESERVATION ? find_in(region->mappings, address)
                                                        : region;
}

bool region_is_device_address(CUdeviceptr address) {
    return address >= FIRST_ADDRESS && address < END_ADDRESS;
}

/* Only neighbouring mappings may be crossed; separate allocations may not. */
bool region_is_accessible(CUdeviceptr address, size_t size) {
    const struct region *whole = region_around(address);
    if (!whole || size > whole->base + whole->size - address)
        return false;
    for (CUdeviceptr end = address + size; address < end;) {
        const struct region *part = region_backed_at(address);
        if (!part || !part->is_accessible)
            return false;
        address = part->base + part->size;
    }
    return true;
}

static void copy_masked(unsigned char *to, const unsigned char *from, size_t size,
                        unsigned char mask) {
    for (size_t i = 0; i < size; i++)
        to[i] = from[i] ^ mask;
}

/* The stored bytes at an accessible address. Cuts `size` down to what is contiguous. */
static unsigned char *stored_at(CUdeviceptr address, size_t *size) {
    struct region *part = region_backed_at(address);
    size_t offset = address - part->base;
    if (*size > part->size - offset)
        *size = part->size - offset;
    return bytes_of(part->backing) + offset;
}

void region_read(CUdeviceptr from, void *to, size_t size) {
    if (!region_is_device_address(from)) {
        memcpy(to, (const void *)from, size);
        return;
    }
    for (size_t done = 0, step; done < size; done += step) {
        step = size - done;
        const unsigned char *stored = stored_at(from + done, &step);
        copy_masked((unsigned char *)to + done, stored, step,
                    region_backed_at(from + done)->backing->mask);
    }
}

void region_write(CUdeviceptr to, const void *from, size_t size) {
    if (!region_is_device_address(to)) {
        memcpy((void *)to, from, size);
        return;
    }
    for (size_t done = 0, step; done < size; done += step) {
        step = size - done;
        unsigned char *stored = stored_at(to + done, &step);
        copy_masked(stored, (const unsigned char *)from + done, step,
                    region_backed_at(to + done)->backing->mask);
    }
}
