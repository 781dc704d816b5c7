#include "shim/cuda/spill/exposure.h"

#include <inttypes.h>

#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/pointers.h"
#include "shim/cuda/recency/touches.h"
#include "shim/cuda/spill/ability.h"
#include "shim/cuda/spill/movable.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/spill/tend.h"

static atomic_bool has_peers[MOST_DEVICES];

static void hold(CUdeviceptr address, enum hold kind) {
    moves_lock();
    movable_hold(address, kind);
    moves_unlock();
}

/* False if there is no such block, or it was held so firmly already. */
static bool fetch_and_hold(CUdeviceptr address, enum hold kind) {
    struct movable_facts facts = movable_around(address);
    if (!facts.address || facts.hold >= kind)
        return false;
    hold(address, HOLD_ON_DEVICE);
    if (touches_is_spilled(address))
        tend_fetch(facts.place.device);
    hold(address, kind);
    return true;
}

void exposure_before_export(CUdeviceptr address) {
    if (fetch_and_hold(address, HOLD_IN_PLACE))
        LOG_ONCE(LOG_WARN, "spill",
                 "blocks that are shared with another process or device are never moved. The "
                 "first is at %#" PRIx64,
                 (uint64_t)address);
}

void exposure_before_descriptor(CUdeviceptr address) {
    if (fetch_and_hold(address, HOLD_ON_DEVICE))
        WARN_NOT_SPILLED("blocks that a texture or a tensor map describes");
}

void exposure_before_texture(const CUDA_RESOURCE_DESC *resource) {
    if (resource && resource->resType == CU_RESOURCE_TYPE_LINEAR)
        exposure_before_descriptor(resource->res.linear.devPtr);
    else if (resource && resource->resType == CU_RESOURCE_TYPE_PITCH2D)
        exposure_before_descriptor(resource->res.pitch2D.devPtr);
}

CUresult exposure_get_ipc_handle(PFN_cuIpcGetMemHandle_v4010 real, CUipcMemHandle *out,
                                 CUdeviceptr address) {
    pointers_before_identity(address);
    if (!movable_around(address).address)
        return real(out, address);
    LOG_ONCE(LOG_ERROR, "spill",
             "cuIpcGetMemHandle fails, because spill serves blocks of 2MiB and more from virtual "
             "memory, which legacy IPC cannot share. For a tensor-parallel or tensor-sharing "
             "server, unset VRAMGOV_RESIDENT_LIMIT, VRAMGOV_IDLE_SPILL and VRAMGOV_KEEP_FREE");
    return CUDA_ERROR_INVALID_VALUE;
}

/* Peers. */

bool exposure_has_peers(int device) {
    return has_peers[device];
}

static CUresult grant(const struct movable *block, int peer_device) {
    int device = block->facts.place.device;
    movable_hold(block->facts.address, HOLD_IN_PLACE);
    movable_note_crossing(block->facts.address);
    if (peer_device == device)
        return CUDA_SUCCESS;
    RETURN_IF_FAILED(moves_begin_mapping(device));
    CUresult result = backing_grant(block->facts.address, block->facts.footprint, peer_device);
    moves_end_mapping(device);
    return result;
}

static CUresult grant_all(int device, int peer_device) {
    CUresult result = CUDA_SUCCESS;
    moves_lock();
    const struct movable *block = movable_next_on(device, 0);
    for (; block && result == CUDA_SUCCESS; block = movable_next_on(device, movable_limit(block)))
        result = grant(block, peer_device);
    moves_unlock();
    return result;
}

static CUresult open_to_current_device(CUcontext owner) {
    struct place from, to;
    RETURN_IF_FAILED(devices_of_thread(&from));
    RETURN_IF_FAILED(devices_of_context(owner, &to));
    bool is_news = !atomic_exchange(&has_peers[to.device], true) && ability_is_wanted_on(to.device);
    tend_bring_home(to.device);
    CUresult result = grant_all(to.device, from.device);
    if (is_news)
        LOG(LOG_WARN, "spill",
            "spill is off for device %d, because another context has peer access to it. %s stays "
            "in host memory",
            to.device, units_size(backing_spilled_bytes(to.device)).text);
    if (result != CUDA_SUCCESS)
        LOG(LOG_ERROR, "spill",
            "peer access to device %d fails, because its movable blocks cannot be opened to the "
            "peer now: CUDA error %d",
            to.device, (int)result);
    return result;
}

CUresult exposure_after_peer_access(CUcontext peer) {
    CUresult result = ability_is_wanted() ? open_to_current_device(peer) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        DRIVER_CALL(cuCtxDisablePeerAccess, peer);
    return result;
}
