/* The physical memory behind a piece of a movable block, and changing it. The caller sees to it
 * that no work can reach the piece meanwhile. */
#pragma once

#include "policy/placement.h"
#include "shim/cuda/api.h"

enum site {
    SITE_DEVICE,
    SITE_DEVICE_OVER_RESIDENT_LIMIT,
    SITE_HOST,
};

struct backing {
    CUmemGenericAllocationHandle handle;
    bool is_on_host;
};

struct mapped_piece {
    struct piece piece; /* first, so that the policy's pointers convert back */
    CUdeviceptr address;
    int device;
    struct backing backing;
    bool is_torn; /* holds its data, but the driver would not map it again */
};

/* Memory for `piece`, charged to its account. A limit refuses with CUDA_ERROR_OUT_OF_MEMORY. */
CUresult backing_create(const struct mapped_piece *piece, enum site site, struct backing *backing);
void backing_release(const struct mapped_piece *piece, struct backing backing);

/* Creates and maps. */
CUresult backing_provide(struct mapped_piece *piece, enum site site);
/* Unmaps and releases. On a failure nothing has changed. */
CUresult backing_withdraw(struct mapped_piece *piece);

/* Copies the piece to `other` and maps that in its place. On success `other` is the old backing.
 * After a failure the piece is as it was, or else torn. */
CUresult backing_exchange(struct mapped_piece *piece, struct backing *other, CUstream stream);
/* Maps its own backing again, whatever is there now. */
CUresult backing_mend(struct mapped_piece *piece);

CUresult backing_grant(CUdeviceptr address, size_t size, int device);
void backing_free_addresses(CUdeviceptr address, size_t size);

CUmemAllocationProp backing_properties(CUmemLocation location);

/* Of this device's memory, what is in host memory now. */
uint64_t backing_spilled_bytes(int device);
