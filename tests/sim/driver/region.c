/* Device addresses and the bytes behind them. The addresses are mapped to nothing in the host
 * process, so CPU code that touches one crashes, as it would on a real card. */
#include "tests/sim/driver/sim.h"

#define FIRST_ADDRESS ((CUdeviceptr)0x20 << 40)
#define END_ADDRESS ((CUdeviceptr)0x30 << 40)

/* The last addresses are for small blocks, with an arena for each context. */
#define ARENA_SIZE ((CUdeviceptr)64 << 30)
#define FIRST_ARENA (END_ADDRESS - MOST_CONTEXTS * ARENA_SIZE)

static struct region_set regions;

uint64_t region_new_buffer_id(void) {
    static uint64_t last_id;
    return ++last_id;
}

static CUdeviceptr placed(CUdeviceptr address, size_t size, size_t alignment) {
    address = round_up(address, alignment);
    bool crosses_page = address >= FIRST_ARENA && address % LARGE_PAGE + size > LARGE_PAGE;
    return crosses_page ? round_up(address, LARGE_PAGE) : address;
}

static struct region *create_between(CUdeviceptr first, CUdeviceptr end, enum region_kind kind,
                                     size_t size, size_t alignment) {
    if (size > end - first)
        return NULL;
    CUdeviceptr base = round_up(first, alignment);
    for (size_t i = region_set_index(&regions, base);
         i < regions.count && base + size > regions.items[i]->base; i++)
        base = placed(region_end(regions.items[i]), size, alignment);
    if (base + size > end)
        return NULL;
    struct region *region = new_object(sizeof *region);
    *region = (struct region){kind, base, size, region_new_buffer_id()};
    region_set_add(&regions, region);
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
    CUdeviceptr page = region->base / LARGE_PAGE * LARGE_PAGE;
    const struct region *neighbour = region_set_first_in(&regions, page, region->base);
    if (!neighbour)
        neighbour = region_set_first_in(&regions, region_end(region), page + LARGE_PAGE);
    if (neighbour) {
        region->page = neighbour->page;
        region->page->references++;
    }
    return region;
}

void region_destroy(struct region *region) {
    if (region->page)
        backing_release(region->page);
    if (region->backing)
        backing_release(region->backing);
    region_set_remove(&regions, region);
    free(region->mappings.items);
    free(region->placements);
    free(region->managed_pages);
    free(region);
}

void region_destroy_all_of(CUcontext context) {
    for (size_t i = regions.count; i-- > 0;)
        if (regions.items[i]->context == context)
            region_destroy(regions.items[i]);
}

struct region *region_first_in(CUdeviceptr start, CUdeviceptr end) {
    return region_set_first_in(&regions, start, end);
}

struct region *region_around(CUdeviceptr address) {
    return region_first_in(address, address + 1);
}

struct region *region_backed_at(CUdeviceptr address) {
    struct region *region = region_around(address);
    return region && region->kind == REGION_RESERVATION
               ? region_set_first_in(&region->mappings, address, address + 1)
               : region;
}

bool region_is_device_address(CUdeviceptr address) {
    return address >= FIRST_ADDRESS && address < END_ADDRESS;
}

void region_read(CUdeviceptr from, void *to, size_t size) {
    if (!region_is_device_address(from)) {
        memmove(to, (const void *)from, size);
        return;
    }
    for (size_t done = 0, step; done < size; done += step) {
        const struct region *part = region_backed_at(from + done);
        step = smaller(size - done, region_end(part) - (from + done));
        backing_read(part->backing, from + done - part->base, (char *)to + done, step);
    }
}

void region_write(CUdeviceptr to, const void *from, size_t size) {
    if (!region_is_device_address(to)) {
        memmove((void *)to, from, size);
        return;
    }
    for (size_t done = 0, step; done < size; done += step) {
        const struct region *part = region_backed_at(to + done);
        step = smaller(size - done, region_end(part) - (to + done));
        backing_write(part->backing, to + done - part->base, (const char *)from + done, step);
    }
}

static void copy_between_regions(CUdeviceptr to, CUdeviceptr from, size_t size) {
    for (size_t step; size > 0; to += step, from += step, size -= step) {
        const struct region *target = region_backed_at(to), *origin = region_backed_at(from);
        step = smaller(size, smaller(region_end(target) - to, region_end(origin) - from));
        backing_copy(target->backing, to - target->base, origin->backing, from - origin->base,
                     step);
        if (target->kind == REGION_MAPPING && origin->kind == REGION_MAPPING)
            books_note_copy(target->backing->device, origin->backing->device, step);
    }
}

void region_copy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    if (!region_is_device_address(to))
        region_read(from, (void *)to, size);
    else if (!region_is_device_address(from))
        region_write(to, (const void *)from, size);
    else
        copy_between_regions(to, from, size);
}
