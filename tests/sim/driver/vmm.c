/* The virtual memory API. Nothing here waits for queued work. */
#include <unistd.h>

#include "tests/sim/driver/sim.h"

static struct backing *handles; /* those that the program holds a reference to */

CUresult vmm_find(CUmemGenericAllocationHandle handle, struct backing **backing) {
    *backing = handles;
    while (*backing && *backing != (struct backing *)handle)
        *backing = (*backing)->next;
    REQUIRE(*backing);
    return CUDA_SUCCESS;
}

CUmemGenericAllocationHandle vmm_add_handle(struct backing *backing) {
    if (backing->handle_references++ == 0)
        DL_PREPEND(handles, backing);
    return (CUmemGenericAllocationHandle)backing;
}

/* NVIDIA does not say. PyTorch's expandable segments grow in a capture, and count on it. */
static CUresult capture_allows_growth(void) {
    return option("CUDASIM_MAP_IN_CAPTURE", false) ? CUDA_SUCCESS : capture_allows_unsafe_call();
}

static bool overlaps(const struct region *region, CUdeviceptr address, size_t size) {
    return region->base < address + size && address < region->base + region->size;
}

/* The reservation in which whole mappings cover exactly this range. */
static CUresult find_mapped(CUdeviceptr address, size_t size, struct region **reservation) {
    *reservation = region_around(address);
    REQUIRE(*reservation && size > 0);
    size_t covered = 0;
    for (const struct region *part = (*reservation)->mappings; part; part = part->next) {
        if (!overlaps(part, address, size))
            continue;
        REQUIRE(part->base >= address && part->base + part->size <= address + size);
        covered += part->size;
    }
    REQUIRE(covered == size);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                           CUmemAllocationGranularity_flags which) {
    (void)which;
    REQUIRE(out && properties);
    *out = LARGE_PAGE;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                                 unsigned long long flags) {
    (void)hint;
    REQUIRE(out && size > 0 && size % (size_t)getpagesize() == 0 && flags == 0);
    REQUIRE((alignment & (alignment - 1)) == 0);
    TRY(capture_allows_growth());
    struct region *region =
        region_create(REGION_RESERVATION, size, alignment > LARGE_PAGE ? alignment : LARGE_PAGE);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = region->base;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAddressFree(CUdeviceptr address, size_t size) {
    struct region *region = region_around(address);
    REQUIRE(region && region->kind == REGION_RESERVATION && !region->mappings);
    REQUIRE(region->base == address && region->size == size);
    TRY(capture_allows_unsafe_call());
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                         const CUmemAllocationProp *properties, unsigned long long flags) {
    REQUIRE(out && properties && size > 0 && size % LARGE_PAGE == 0 && flags == 0);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC)
        return CUDA_ERROR_NOT_SUPPORTED; /* as on any card outside a multi-node system */
    REQUIRE(properties->location.type != CU_MEM_LOCATION_TYPE_HOST ||
            properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE);
    CUdevice device;
    TRY(device_at(properties->location, &device));
    TRY(capture_allows_growth());
    TRY(device_take(device, size));
    struct backing *backing = backing_create(device, size, size);
    backing->properties = *properties;
    *out = vmm_add_handle(backing);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    struct region *mapping = region_backed_at((CUdeviceptr)address);
    REQUIRE(out && mapping && mapping->kind == REGION_MAPPING);
    mapping->backing->references++;
    *out = vmm_add_handle(mapping->backing);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out,
                                                    CUmemGenericAllocationHandle handle) {
    struct backing *backing;
    TRY(vmm_find(handle, &backing));
    REQUIRE(out);
    *out = backing->properties;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemRelease(CUmemGenericAllocationHandle handle) {
    struct backing *backing;
    TRY(vmm_find(handle, &backing));
    TRY(capture_allows_unsafe_call());
    if (--backing->handle_references == 0)
        DL_DELETE(handles, backing);
    backing_release(backing);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                      CUmemGenericAllocationHandle handle, unsigned long long flags) {
    struct backing *backing;
    TRY(vmm_find(handle, &backing));
    struct region *reservation = region_around(address);
    REQUIRE(reservation && reservation->kind == REGION_RESERVATION && offset == 0 && flags == 0);
    REQUIRE(address % LARGE_PAGE == 0 && size % LARGE_PAGE == 0 && size > 0);
    REQUIRE(size <= backing->size);
    REQUIRE(address + size <= reservation->base + reservation->size);
    for (const struct region *part = reservation->mappings; part; part = part->next)
        REQUIRE(!overlaps(part, address, size));
    TRY(capture_allows_growth());

    struct region *mapping = new_object(sizeof *mapping);
    *mapping = (struct region){REGION_MAPPING, address, size, .backing = backing};
    backing->references++;
    DL_APPEND(reservation->mappings, mapping);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemUnmap(CUdeviceptr address, size_t size) {
    struct region *reservation, *part, *next;
    TRY(find_mapped(address, size, &reservation));
    TRY(capture_allows_unsafe_call());
    DL_FOREACH_SAFE(reservation->mappings, part, next) {
        if (overlaps(part, address, size)) {
            DL_DELETE(reservation->mappings, part);
            backing_release(part->backing);
            free(part);
        }
    }
    return CUDA_SUCCESS;
}

/* Only one grant is modelled: to the memory's own device, or for host memory to any. */
static bool concerns(const CUmemAccessDesc *grant, const struct backing *backing) {
    return grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           (backing->device == ON_HOST || backing->device == grant->location.id);
}

CUresult sim_cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                            size_t count) {
    struct region *reservation;
    TRY(find_mapped(address, size, &reservation));
    REQUIRE(grants && count > 0);
    TRY(capture_allows_growth());
    for (struct region *part = reservation->mappings; part; part = part->next)
        for (size_t i = 0; i < count; i++)
            if (overlaps(part, address, size) && concerns(&grants[i], part->backing))
                part->is_accessible = grants[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}
