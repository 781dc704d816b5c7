#include "shim/cuda/memory.h"

#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"

/* A capture in global mode forbids every thread to allocate. If a trim is why this one has to, it
 * is excused, as a framework excuses itself for what it allocates inside its own capture. */
static CUresult ask_driver(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool excused = governor_has_drained_framework() && governor_is_active() &&
                   captures_any_open() &&
                   DRIVER_CALL(cuThreadExchangeStreamCaptureMode, &mode) == CUDA_SUCCESS;
    CUresult result = real(out, size);
    if (excused)
        DRIVER_CALL(cuThreadExchangeStreamCaptureMode, &mode);
    return result;
}

CUresult memory_allocate(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size) {
    CUcontext context = contexts_current();
    if (!context || !out || size == 0)
        return real(out, size); /* for the driver's own error */

    uint64_t address;
    enum grant grant = governor_allocate(context, size, &address);
    if (grant == GRANT_REFUSED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (grant == GRANT_REUSED) {
        governor_note_work(&CUDA_BACKEND);
        *out = address;
        return CUDA_SUCCESS;
    }
    CUresult result;
    CALL_WITH_RELIEF(result, ask_driver(real, out, size));
    if (result == CUDA_SUCCESS) {
        contexts_note_use(context);
        governor_allocated(context, size, *out);
    }
    return result;
}

/* "Invalid value" says that there is no such block. After any other error it is still live. */
static CUresult conclude_free(CUresult result, struct block_facts facts) {
    if (result == CUDA_SUCCESS && governor_is_active())
        governor_note_work(&CUDA_BACKEND);
    else if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE)
        governor_free_failed(facts);
    return result;
}

CUresult memory_free(PFN_cuMemFree_v3020 real, CUdeviceptr address) {
    struct block_facts facts;
    enum free_verdict verdict = governor_free(address, true, &facts);
    if (verdict == FREE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    return conclude_free(verdict == FREE_KEPT ? CUDA_SUCCESS : real(address), facts);
}

CUresult memory_free_async(PFN_cuMemFreeAsync_v11020 real, CUdeviceptr address, CUstream stream) {
    struct block_facts facts;
    if (governor_free(address, false, &facts) == FREE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    return conclude_free(real(address, stream), facts);
}

/* Unmapping does not wait for queued work. Before PyTorch unmaps, some releases wait on the default
 * stream of the current device, which in a trim need not be the device of the memory. */
CUresult memory_unmap(PFN_cuMemUnmap_v10020 real, CUdeviceptr address, size_t size) {
    int device = 0;
    if (gate_is_inside() &&
        DRIVER_CALL(cuPointerGetAttribute, &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address) ==
            CUDA_SUCCESS) {
        CUcontext owner = contexts_active_primary(device);
        if (owner && owner != contexts_current())
            contexts_synchronize(owner);
    }
    return real(address, size);
}

/* The program has freed what the own cache holds, and gets it back on asking. A server that sizes
 * itself from free memory must not come out smaller under vramgov. */
CUresult memory_get_info(PFN_cuMemGetInfo_v3020 real, size_t *free_bytes, size_t *total_bytes) {
    CUresult result = real(free_bytes, total_bytes);
    if (result == CUDA_SUCCESS && free_bytes && governor_is_active()) {
        *free_bytes += books_cached_bytes_of(contexts_current());
        if (total_bytes && *free_bytes > *total_bytes)
            *free_bytes = *total_bytes;
    }
    return result;
}

void memory_note_other(CUdeviceptr address) {
    if (governor_is_active())
        books_forget(address); /* any record is of an earlier block, freed by an unhooked route */
    memory_note_growth();
}

void memory_note_growth(void) {
    contexts_note_use(contexts_current());
    governor_note_growth();
}
