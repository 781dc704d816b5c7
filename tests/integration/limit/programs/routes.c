#include "tests/integration/limit/programs/routes.h"

#include <inttypes.h>

#include "tests/integration/limit/programs/probe.h"
#include "tests/sim/cudasim.h"

#define PAGE (2 * MIB)

static bool got(CUresult result) {
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    return result == CUDA_SUCCESS;
}

#define GOT(call) got(TRY_HARD(call))

static CUmemLocation on(const struct station *station) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = station->device};
}

static CUmemoryPool new_pool(const struct station *station) {
    CUmemoryPool pool;
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = on(station)};
    MUST(cuMemPoolCreate(&pool, &properties));
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    return pool;
}

/* Blocks. */

static bool take_plain(const struct station *station, struct item *item) {
    (void)station;
    return GOT(cuMemAlloc(&item->address, item->size));
}

static bool take_pitched(const struct station *station, struct item *item) {
    (void)station;
    return GOT(cuMemAllocPitch(&item->address, &(size_t){0}, 1000, 1 + item->size / 1024, 4));
}

/* Not on the last device, whose card may be full: what is not resident is not in its books. */
static bool take_managed(const struct station *station, struct item *item) {
    return station->device == 0 &&
           GOT(cuMemAllocManaged(&item->address, item->size, CU_MEM_ATTACH_GLOBAL));
}

static void free_at_once(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuMemFree(item->address));
}

static void free_in_order(const struct station *station, const struct item *item) {
    MUST(cuMemFreeAsync(item->address, station->stream));
}

/* Pools. */

static bool take_from_default_pool(const struct station *station, struct item *item) {
    return GOT(cuMemAllocAsync(&item->address, item->size, station->stream));
}

static bool take_from_pool(const struct station *station, struct item *item) {
    return GOT(cuMemAllocFromPoolAsync(&item->address, item->size, station->pool, station->stream));
}

static bool take_from_destroyed_pool(const struct station *station, struct item *item) {
    struct station with_new_pool = *station;
    with_new_pool.pool = new_pool(station);
    bool taken = take_from_pool(&with_new_pool, item);
    MUST(cuMemPoolDestroy(with_new_pool.pool));
    return taken;
}

/* Virtual memory. */

static bool take_handle(const struct station *station, struct item *item) {
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = on(station)};
    item->size = (item->size + PAGE - 1) / PAGE * PAGE;
    return GOT(cuMemCreate(&item->handle, item->size, &properties, 0));
}

static void release_handle(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuMemRelease(item->handle));
}

/* Two aliases are all that keep it alive. */
static bool take_mapped(const struct station *station, struct item *item) {
    if (!take_handle(station, item))
        return false;
    MUST(cuMemAddressReserve(&item->address, 2 * item->size, 0, 0, 0));
    MUST(cuMemMap(item->address, item->size, 0, item->handle, 0));
    MUST(cuMemMap(item->address + item->size, item->size, 0, item->handle, 0));
    release_handle(station, item);
    return true;
}

static void unmap(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuMemUnmap(item->address, 2 * item->size));
    MUST(cuMemAddressFree(item->address, 2 * item->size));
}

static bool take_retained(const struct station *station, struct item *item) {
    if (!take_mapped(station, item))
        return false;
    MUST(cuMemRetainAllocationHandle(&item->handle, (void *)(item->address + 1)));
    unmap(station, item);
    return true;
}

/* Arrays. */

static CUDA_ARRAY3D_DESCRIPTOR shape_for(size_t size) {
    return (CUDA_ARRAY3D_DESCRIPTOR){1000, 1 + size / 4096, 0, CU_AD_FORMAT_FLOAT, 1};
}

static bool take_array(const struct station *station, struct item *item) {
    (void)station;
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_for(item->size);
    return GOT(cuArray3DCreate((CUarray *)&item->object, &shape));
}

static void destroy_array(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuArrayDestroy(item->object));
}

static bool take_mipmap(const struct station *station, struct item *item) {
    (void)station;
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_for(item->size);
    return GOT(cuMipmappedArrayCreate((CUmipmappedArray *)&item->object, &shape, 3));
}

static void destroy_mipmap(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuMipmappedArrayDestroy(item->object));
}

/* Graphs. */

static bool launch_graph(const struct station *station, struct item *item, bool frees) {
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {
        {CU_MEM_ALLOCATION_TYPE_PINNED, .location = on(station)}, .bytesize = item->size};
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &allocation));
    if (frees)
        MUST(cuGraphAddMemFreeNode(&(CUgraphNode){NULL}, graph, &node, 1, allocation.dptr));
    MUST(cuGraphInstantiate(&executable, graph, 0));
    bool launched = GOT(cuGraphLaunch(executable, station->stream));
    if (launched && frees)
        launched = GOT(cuGraphLaunch(executable, station->stream));
    if (!frees) /* another stream is to free it */
        MUST(cuStreamSynchronize(station->stream));
    MUST(cuGraphExecDestroy(executable));
    MUST(cuGraphDestroy(graph));
    item->address = frees ? 0 : allocation.dptr;
    return launched;
}

static bool take_graph_scratch(const struct station *station, struct item *item) {
    return launch_graph(station, item, true);
}

static bool take_graph_result(const struct station *station, struct item *item) {
    return launch_graph(station, item, false);
}

/* Host memory. */

static bool take_pinned(const struct station *station, struct item *item) {
    (void)station;
    return GOT(cuMemHostAlloc(&item->object, 4096, 0));
}

static void free_pinned(const struct station *station, const struct item *item) {
    (void)station;
    MUST(cuMemFreeHost(item->object));
}

const struct route ROUTES[] = {
    {"plain", take_plain, free_at_once, true},
    {"plain, freed in order", take_plain, free_in_order, true},
    {"pitched", take_pitched, free_at_once, true},
    {"managed", take_managed, free_at_once, true},
    {"array", take_array, destroy_array, true},
    {"mipmap", take_mipmap, destroy_mipmap, true},
    {"pinned", take_pinned, free_pinned, true},
    {"default pool", take_from_default_pool, free_in_order},
    {"pool", take_from_pool, free_in_order},
    {"pool, freed at once", take_from_pool, free_at_once},
    {"destroyed pool", take_from_destroyed_pool, free_in_order},
    {"handle", take_handle, release_handle},
    {"mapped handle", take_mapped, unmap},
    {"retained handle", take_retained, release_handle},
    {"graph's scratch", take_graph_scratch, free_in_order},
    {"graph's result", take_graph_result, free_in_order},
};
const size_t ROUTE_COUNT = sizeof ROUTES / sizeof *ROUTES;

struct station station_open(CUdevice device) {
    struct station station = {device};
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&station.context, device));
    MUST(cuCtxSetCurrent(station.context));
    MUST(cuStreamCreate(&station.stream, CU_STREAM_NON_BLOCKING));
    station.pool = new_pool(&station);
    return station;
}

void station_close(const struct station *station) {
    MUST(cuMemPoolDestroy(station->pool));
    MUST(cuDevicePrimaryCtxRelease(station->device));
}

void settle(const struct station stations[DEVICES]) {
    for (int i = 0; i < 2 * DEVICES; i++) {
        MUST(cuCtxSetCurrent(stations[i % DEVICES].context));
        MUST(i < DEVICES ? cuCtxSynchronize() : cuMemGetInfo(&(size_t){0}, &(size_t){0}));
    }
}

void empty_caches(const struct station stations[DEVICES]) {
    for (int device = 0; device < DEVICES; device++) {
        MUST(cuCtxSetCurrent(stations[device].context));
        CHECK(!GOT(cuMemAlloc(&(CUdeviceptr){0}, MIB << 20)));
    }
}

void check_books(void) {
    for (int device = 0; device < DEVICES; device++) {
        uint64_t ours = probe_held_bytes(device), theirs = cudasim_stat(device, "used");
        if (ours != theirs)
            fprintf(stderr, "device %d: vramgov has %" PRIu64 ", the simulator %" PRIu64 "\n",
                    device, ours, theirs);
        CHECK(ours == theirs);
    }
    CHECK(probe_pinned_bytes() == cudasim_stat(0, "pinned"));
}
