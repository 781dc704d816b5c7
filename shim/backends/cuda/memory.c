/* Plain, pitched and managed blocks, and the frees of every kind of address. */
#include <stdint.h>

#include "base/compiler.h"
#include "base/ranges.h"
#include "base/units.h"
#include "policy/budget.h"
#include "policy/lru.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/blocks.h"
#include "shim/core/charges.h"
#include "shim/core/governor.h"
#include "shim/core/graph_reach.h"
#include "shim/core/limit.h"

enum {
    USUAL_PITCH_ALIGNMENT = 512
};

/* Enters a block that the driver has just given. Under a limit, one that cannot be entered or that
 * came out too large goes back. */
static CUresult enter(struct device_context place, enum use use, CUdeviceptr address, uint64_t size,
                      uint64_t reserved_bytes) {
    struct block_facts block = {place.context,          address,   size, backend_footprint(size),
                                .device = place.device, .use = use};
    uint64_t extra_bytes = sub_sat(block.footprint, reserved_bytes);
    bool fits = extra_bytes == 0 || limit_admit(place.device, extra_bytes);
    bool is_entered = fits && governor_allocated(block);
    if (fits && extra_bytes > 0)
        accounts_unreserve(place.device, extra_bytes);
    if (is_entered || !accounts_is_limited(place.device))
        return CUDA_SUCCESS;
    DRIVER_CALL(cuMemFree_v2, address);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* A capture in global mode forbids every thread to allocate. If a trim is why this one has to, it
 * is excused, as a framework excuses itself for what it allocates inside its own capture. */
static CUresult ask_driver(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size) {
    struct relaxation relaxation = captures_relax_thread(governor_has_drained_framework());
    CUresult result = real(out, size);
    captures_restore_thread(relaxation);
    return result;
}

static CUresult allocate_native(PFN_cuMemAlloc_v3020 real, struct device_context place,
                                CUdeviceptr *out, size_t size) {
    uint64_t bytes = round_up(size, DEVICE_PAGE); /* it may need a new page */
    uint64_t reserved_bytes = limit_needs_reservations(place.device) ? bytes : 0;
    if (reserved_bytes > 0 && !backend_reserve(place.device, reserved_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result;
    CALL_WITH_RELIEF_FOR(place.device, bytes, result, ask_driver(real, out, size));
    if (result == CUDA_SUCCESS)
        result = enter(place, USE_PLAIN, *out, size, bytes);
    accounts_unreserve(place.device, reserved_bytes);
    if (result == CUDA_SUCCESS)
        backend_note_growth_in(place.context, place.device);
    return result;
}

/* A small block is movable only if the card has been taken, since it then wastes most of a page. */
HOT NOINLINE static CUresult allocate_new(PFN_cuMemAlloc_v3020 real, struct device_context place,
                                          CUdeviceptr *out, size_t size) {
    CUresult result, second_result;
    governor_make_way(place.device, backend_footprint(size));
    bool is_movable_first = size >= DEVICE_PAGE && !allocate_is_backlogged(place.device, size);
    if (is_movable_first && allocate_movable(place, out, size, &result))
        return result;
    result = allocate_native(real, place, out, size);
    bool is_card_full = result == CUDA_ERROR_OUT_OF_MEMORY && !is_movable_first &&
                        accounts_shortfall(place.device, round_up(size, DEVICE_PAGE)) == 0;
    return is_card_full && allocate_movable(place, out, size, &second_result) ? second_result
                                                                              : result;
}

HOT NOINLINE CUresult memory_allocate(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size) {
    if (UNLIKELY(!out || size == 0))
        return real(out, size); /* for the driver's own error */
    struct device_context place;
    CUresult result = devices_of_thread(&place);
    if (UNLIKELY(result != CUDA_SUCCESS))
        return WITHOUT_BOOKS(result, real(out, size));

    uint64_t address;
    enum grant grant =
        governor_allocate((struct fit){place.context, size, backend_footprint(size)}, &address);
    if (grant == GRANT_ASK_DRIVER) {
        result = allocate_new(real, place, out, size);
        bool is_worth_retrying = UNLIKELY(result == CUDA_ERROR_OUT_OF_MEMORY) &&
                                 adapters_is_asking() && governor_give_up_retained();
        return is_worth_retrying ? allocate_new(real, place, out, size) : result;
    }
    if (grant != GRANT_REUSED)
        return grant == GRANT_REFUSED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_NOT_PERMITTED;
    if (UNLIKELY(movable_any()))
        access_note(address, access_now_ns());
    governor_note_work(&CUDA_BACKEND);
    *out = address;
    return CUDA_SUCCESS;
}

CUresult memory_allocate_pitched(PFN_cuMemAllocPitch_v3020 real, CUdeviceptr *out, size_t *pitch,
                                 size_t width, size_t height, unsigned element) {
    struct device_context place;
    CUresult result = devices_of_thread(&place);
    if (result != CUDA_SUCCESS)
        return WITHOUT_BOOKS(result, real(out, pitch, width, height, element));
    uint64_t size = mul_sat(round_up(width, USUAL_PITCH_ALIGNMENT), height);
    uint64_t bytes = round_up(size, DEVICE_PAGE);
    if (!backend_admit(place.device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CALL_WITH_RELIEF_FOR(place.device, bytes, result, real(out, pitch, width, height, element));
    if (result == CUDA_SUCCESS && bytes > 0)
        result = enter(place, USE_PITCHED, *out, *pitch * height, bytes);
    if (result == CUDA_SUCCESS && size >= DEVICE_PAGE)
        WARN_NOT_SPILLED("pitched blocks");
    return backend_conclude(result, place.device, bytes);
}

/* Charged in full, since any of it may become resident without a call. */
CUresult memory_allocate_managed(PFN_cuMemAllocManaged_v6000 real, CUdeviceptr *out, size_t size,
                                 unsigned flags) {
    struct device_context place;
    CUresult result = devices_of_thread(&place);
    if (result != CUDA_SUCCESS)
        return WITHOUT_BOOKS(result, real(out, size, flags));
    uint64_t bytes = backend_footprint(size);
    if (!backend_admit(place.device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CALL_WITH_RELIEF_FOR(place.device, bytes, result, real(out, size, flags));
    if (result == CUDA_SUCCESS && bytes > 0)
        result = enter(place, USE_MANAGED, *out, size, bytes);
    if (result == CUDA_SUCCESS && bytes > 0 && uses_are_wanted()) {
        access_watch(*out, size);
        WARN_NOT_SPILLED("managed memory");
    }
    return backend_conclude(result, place.device, bytes);
}

/* "Invalid value" says that there is no such block. After any other error it is still live. */
static CUresult conclude_free(CUresult result, const struct block_facts *block,
                              void (*refund)(struct block_facts)) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE)
        governor_free_failed(block);
    else if (block->size > 0)
        refund(*block);
    if (result == CUDA_SUCCESS && governor_is_active())
        governor_note_work(&CUDA_BACKEND);
    return result;
}

/* Before the free of what came from a pool or a graph. */
static void note_reach(CUdeviceptr address, CUstream stream) {
    struct freed_buffer buffer = graph_reach_note_free(address);
    if (interval_is_empty(buffer.reachable))
        return;
    pools_note_reachable(address, stream, buffer);
    if (buffer.is_lent)
        graph_memory_note_reachable(buffer.reachable);
}

/* cuMemFree also takes what came from a pool or a graph. */
NOINLINE static CUresult free_unbooked(PFN_cuMemFree_v3020 real, CUdeviceptr address) {
    graphs_note_free(address);
    note_reach(address, NULL);
    uint64_t stamp = blocks_stamp();
    RETURN_IF_FAILED(real(address));
    pools_note_free(address, stamp);
    return CUDA_SUCCESS;
}

HOT NOINLINE CUresult memory_free(PFN_cuMemFree_v3020 real, CUdeviceptr address) {
    struct block_facts block;
    enum free_verdict verdict = governor_free(address, true, &block);
    if (verdict == FREE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    if (verdict == FREE_KEPT) {
        governor_note_work(&CUDA_BACKEND);
        return CUDA_SUCCESS;
    }
    CUresult result = movable_around(address).address ? free_movable(address)
                      : block.size > 0                ? real(address)
                                                      : free_unbooked(real, address);
    return conclude_free(result, &block, charges_refund);
}

CUresult memory_free_async(PFN_cuMemFreeAsync_v11020 real, CUdeviceptr address, CUstream stream) {
    struct device_context place = {0};
    CUresult result = devices_of_stream(stream, &place);
    if (result == CUDA_SUCCESS)
        in_flight_note(place.context);
    else if (limit_is_enforced())
        return result;

    struct block_facts block;
    if (governor_free(address, false, &block) == FREE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    if (movable_around(address).address && !captures_is_recording(stream))
        return conclude_free(free_movable_in_stream(address, stream), &block, charges_refund);
    graphs_note_free(address);
    if (block.size == 0 && !captures_is_recording(stream))
        note_reach(address, stream);
    uint64_t stamp = blocks_stamp();
    result = real(address, stream);
    if (result == CUDA_SUCCESS && block.size == 0) {
        pools_note_free(address, stamp);
        governor_note_returned(place.device);
    }
    if (result != CUDA_ERROR_INVALID_VALUE)
        return conclude_free(result, &block, charges_refund_later);
    governor_free_failed(&block); /* a capture gives this error for a block that is fine */
    return result;
}
