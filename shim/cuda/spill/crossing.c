#include "shim/cuda/spill/crossing.h"

#include "shim/cuda/captures.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/spill/movable.h"

static bool is_open_to(CUdeviceptr address, int device) {
    unsigned long long flags = 0;
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    return DRIVER_CALL(cuMemGetAccess, &flags, &location, address) == CUDA_SUCCESS && flags != 0;
}

/* No context for host memory. Virtual and pooled memory has none of its own either. */
static struct place place_of(CUdeviceptr address, struct movable_facts movable, struct place here) {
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
    if (place.context)
        return place;
    return is_open_to(address, here.device)
               ? here
               : (struct place){contexts_active_primary(place.device), place.device};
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
    struct place to_place = place_of(to, to_block, here),
                 from_place = place_of(from, from_block, here);
    bool is_foreign_here = is_foreign(to_block, here) || is_foreign(from_block, here);
    if (is_foreign_here) {
        movable_note_crossing(to);
        movable_note_crossing(from);
    }
    *sides = (struct crossing){to_place.context, from_place.context};
    return sides->to && sides->from && (is_foreign_here || to_place.device != from_place.device) &&
           !captures_is_recording(stream);
}
