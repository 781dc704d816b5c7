/* Copies and fills. They are checked when submitted, and again when they run. */
#include "tests/sim/driver/sim.h"

enum {
    CHUNK = 16384
};

static size_t chunk_at(const struct work *work, size_t done) {
    return work->size - done < CHUNK ? work->size - done : CHUNK;
}

static bool is_usable(CUdeviceptr address, size_t size) {
    return region_is_device_address(address) ? region_is_accessible(address, size) : address != 0;
}

static bool is_pageable(CUdeviceptr address) {
    return !region_is_device_address(address) && !host_is_pinned(address);
}

static bool run_copy(const struct work *work) {
    if (!is_usable(work->to, work->size) || !is_usable(work->from, work->size))
        return false;
    unsigned char buffer[CHUNK];
    for (size_t done = 0; done < work->size; done += CHUNK) {
        region_read(work->from + done, buffer, chunk_at(work, done));
        region_write(work->to + done, buffer, chunk_at(work, done));
    }
    return true;
}

static bool run_fill(const struct work *work) {
    if (!is_usable(work->to, work->size))
        return false;
    unsigned char buffer[CHUNK];
    for (size_t i = 0; i < chunk_at(work, 0); i += work->value_size)
        memcpy(buffer + i, &work->value, work->value_size);
    for (size_t done = 0; done < work->size; done += CHUNK)
        region_write(work->to + done, buffer, chunk_at(work, done));
    return true;
}

/* Even a "synchronous" copy returns early, unless the host could tell. */
static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream, bool async) {
    TRY(stream_resolve(stream, &stream));
    if (size == 0)
        return CUDA_SUCCESS;
    REQUIRE(is_usable(to, size) && is_usable(from, size));
    bool must_wait =
        is_pageable(to) || (!async && (!region_is_device_address(to) || host_is_pinned(from)));
    if (!async || !stream->capture)
        TRY(capture_allows_use_of(stream));

    struct work work = {.run = run_copy, .to = to, .from = from, .size = size};
    if (is_pageable(from) && !stream->capture) {
        work.staged = memcpy(new_object(size), (const void *)from, size);
        work.from = (CUdeviceptr)work.staged;
    }
    TRY(queue_submit(stream, work));
    return must_wait && !stream->capture ? queue_wait_for_stream(stream) : CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, uint32_t value, unsigned value_size, size_t count,
                     CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE(to % value_size == 0 && !is_pageable(to) && is_usable(to, count * value_size));
    return queue_submit(stream, (struct work){run_fill, to, .size = count * value_size,
                                              .value = value, .value_size = value_size});
}

CUresult sim_cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy(to, from, size, NULL, false);
}

CUresult sim_cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(to, from, size, stream, true);
}

CUresult sim_cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy(to, from, size, NULL, false);
}

CUresult sim_cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(to, from, size, stream, true);
}

CUresult sim_cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return copy(to, (CUdeviceptr)from, size, NULL, false);
}

CUresult sim_cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copy(to, (CUdeviceptr)from, size, stream, true);
}

CUresult sim_cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return copy((CUdeviceptr)to, from, size, NULL, false);
}

CUresult sim_cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy((CUdeviceptr)to, from, size, stream, true);
}

CUresult sim_cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return fill(to, value, sizeof value, count, NULL);
}

CUresult sim_cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return fill(to, value, sizeof value, count, stream);
}

CUresult sim_cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return fill(to, value, sizeof value, count, NULL);
}

CUresult sim_cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return fill(to, value, sizeof value, count, stream);
}
