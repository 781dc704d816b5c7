/* Where each part of a reservation is backed, and how often that has changed. */
#include "tests/sim/cudasim.h"
#include "tests/sim/driver/entry.h"

struct placement {
    bool was_mapped, is_on_host;
    uint32_t changes;
};

static size_t unit(void) {
    return smaller(vmm_granularity(ON_HOST), vmm_granularity(0));
}

static bool is_on_host(const struct region *mapping) {
    return mapping->backing->device == ON_HOST;
}

void placement_note(struct region *reservation, const struct region *mapping) {
    size_t step = unit(), first = (mapping->base - reservation->base) / step;
    if (!reservation->placements)
        reservation->placements =
            new_object((reservation->size / step + 1) * sizeof(struct placement));
    for (size_t i = first; i < first + mapping->size / step; i++) {
        struct placement *place = &reservation->placements[i];
        place->changes += place->was_mapped && place->is_on_host != is_on_host(mapping);
        place->was_mapped = true;
        place->is_on_host = is_on_host(mapping);
    }
}

size_t vmm_uniform_bytes(CUdeviceptr address, size_t size) {
    const struct region *first = region_backed_at(address);
    if (!first || first->kind != REGION_MAPPING)
        return size;
    CUdeviceptr end = region_end(first);
    for (const struct region *next; end - address < size; end = region_end(next))
        if (!(next = region_backed_at(end)) || is_on_host(next) != is_on_host(first))
            break;
    return smaller(size, end - address);
}

static uint64_t host_bytes_in(const struct region *reservation, CUdeviceptr start,
                              CUdeviceptr end) {
    uint64_t bytes = 0;
    for (const struct region *part;
         (part = region_set_first_in(&reservation->mappings, start, end)); start = region_end(part))
        if (is_on_host(part))
            bytes += smaller(end, region_end(part)) - larger(start, part->base);
    return bytes;
}

static uint64_t most_changes_in(const struct region *reservation, CUdeviceptr start,
                                CUdeviceptr end) {
    size_t step = unit(), first = (larger(start, reservation->base) - reservation->base) / step;
    size_t last = (smaller(end, region_end(reservation)) - 1 - reservation->base) / step;
    uint64_t most = 0;
    for (size_t i = first; reservation->placements && i <= last; i++)
        most = larger(most, reservation->placements[i].changes);
    return most;
}

SIM_EXPORT uint64_t cudasim_host_backed(uint64_t address, uint64_t size) {
    uint64_t bytes = 0, end = address + size;
    entry_lock();
    for (const struct region *each; (each = region_first_in(address, end));
         address = region_end(each))
        bytes += host_bytes_in(each, address, end);
    entry_unlock();
    return bytes;
}

SIM_EXPORT uint64_t cudasim_remaps(uint64_t address, uint64_t size) {
    uint64_t most = 0, end = address + size;
    entry_lock();
    for (const struct region *each; (each = region_first_in(address, end));
         address = region_end(each))
        most = larger(most, most_changes_in(each, address, end));
    entry_unlock();
    return most;
}
