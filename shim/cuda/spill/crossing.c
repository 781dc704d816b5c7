#include "shim/cuda/spill/crossing.h"

#include <stdatomic.h>

#include "shim/cuda/captures.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/spill/movable.h"

static atomic_bool has_happened;

void crossing_note(void) {
    if (!has_happened)
        has_happened = true;
}

bool crossing_has_happened(void) {
    return has_happened;
}

/* No context for host memory. Virtual and pooled memory has none either, and takes the primary. */
static struct place place_of(CUdeviceptr address, struct movable_facts movable) {
    if (movable.address)
        return movable.place;
    struct place place = {0};
    unsigned type = 0;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *out[] = {&type, &place.context, &place.device};
    if (DRIVER_CALL(cuPointerGetAttributes, COUNT_OF(which), which, out, address) != CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE)
        return (struct place){0};
    return (struct place){place.context ? place.context : contexts_active_primary(place.device),
                          place.device};
}

static bool is_foreign(struct movable_facts movable, struct place here) {
    return movable.address && movable.place.device != here.device;
}

/* The peer form cannot be captured. */
bool crossing_find(CUdeviceptr to, CUdeviceptr from, CUstream stream, struct crossing *sides) {
    struct movable_facts to_block = movable_around(to), from_block = movable_around(from);
    struct place here;
    if ((!to_block.address && !from_block.address) ||
        devices_of_stream(stream, &here) != CUDA_SUCCESS)
        return false;
    struct place to_place = place_of(to, to_block), from_place = place_of(from, from_block);
    bool is_foreign_here = is_foreign(to_block, here) || is_foreign(from_block, here);
    if (is_foreign_here)
        crossing_note();
    *sides = (struct crossing){to_place.context, from_place.context};
    return sides->to && sides->from && (is_foreign_here || to_place.device != from_place.device) &&
           !captures_is_recording(stream);
}
