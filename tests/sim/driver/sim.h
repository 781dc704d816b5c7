/* The simulated driver's parts, as they see one another.
 *
 * One lock is held for the whole of every call (entry.c), so nothing else here locks. Each
 * sim_cu* function is the body of the driver function of that name. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define __CUDA_API_VERSION_INTERNAL /* every variant under its exported name */
#include <cuda.h>

#include "prototypes.h" /* generated, so that NVIDIA's typedefs check each definition */
#include "tests/sim/driver/card.h"

#define SIM_EXPORT __attribute__((visibility("default")))
#define MEBIBYTE ((size_t)1 << 20)
#define LARGE_PAGE (2 * MEBIBYTE)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

static inline size_t round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

/* support.c */

/* For a fault in the test itself. */
__attribute__((format(printf, 1, 2), noreturn)) void die(const char *format, ...);
/* Says that `what` is not simulated, and returns the error to pass on. */
CUresult unsupported(const char *what);
/* Zeroed; never fails. */
void *new_object(size_t size);
/* A number from the environment, with an optional K, M, G or T. */
uint64_t option(const char *variable, uint64_t fallback);

/* recycler.c */

struct recycler {
    struct spare *spares;
};

/* Zeroed; never fails. All the objects of one recycler have one size. */
void *recycler_take(struct recycler *recycler, size_t size);
void recycler_give(struct recycler *recycler, void *object);

/* device.c, books.c */

/* In place of a device, for bytes that no card is charged for. */
enum {
    ON_HOST = -1,
    IMPORTED = -2,
};

CUresult device_check(CUdevice device);
bool device_is_initialised(void);
int device_card(CUdevice device);
uint64_t device_capacity(void);
/* A device, or ON_HOST. */
CUresult device_at(CUmemLocation location, CUdevice *device);

CUresult device_take(CUdevice device, size_t bytes);
size_t device_take_what_fits(CUdevice device, size_t bytes);
void device_give_back(CUdevice device, size_t bytes);
CUresult device_take_unattributed(CUdevice device, size_t bytes);
void device_give_back_unattributed(CUdevice device, size_t bytes);

/* stream.c */

struct CUstream_st {
    uint64_t id; /* never reused, unlike the handle */
    CUcontext context;
    bool is_legacy;
    bool is_blocking; /* takes turns with the legacy stream */
    int priority;
    struct capture *capture;
    struct CUstream_st *prev, *next;
};

/* Turns a handle, which may name a default stream, into a stream. */
CUresult stream_resolve(CUstream handle, CUstream *stream);
CUstream stream_create(CUcontext context, unsigned flags);
CUstream stream_list(void);
void stream_destroy_all_of(CUcontext context);

/* context.c */

enum {
    MOST_CONTEXTS = 64
};

struct CUctx_st {
    CUcontext primary; /* for a green context, which is only another name for that */
    uint64_t id;
    CUdevice device;
    bool is_alive;
    int retains; /* primary contexts only */
    size_t cost; /* device bytes */
    CUstream legacy_stream;
};

/* The calling thread's context, if it is fit for use. */
CUresult context_current(CUcontext *context);
CUresult context_check(void);
int context_slot(CUcontext context);
int context_count(CUdevice device);

#include "tests/sim/driver/work.h"

/* region.c: the device's address space. */

/* Physical memory. It lives for as long as something refers to it. */
struct backing {
    CUdevice device; /* or ON_HOST */
    size_t size;
    size_t charged; /* 0 if a pool or a graph pays for it */
    int references;
    bool is_imported;
    int descriptor;       /* keeps the exporter's memory alive; -1 if none */
    unsigned char *bytes; /* made on first touch */
    unsigned char mask;   /* what the bytes are stored XORed with */

    /* For virtual memory, whose handle is this object's address. */
    CUmemAllocationProp properties;
    int handle_references;
    struct backing *prev, *next;
};

enum region_kind {
    REGION_PLAIN,
    REGION_MANAGED,
    REGION_POOLED,
    REGION_EXTERNAL, /* a buffer in another API's memory */
    LAST_FREEABLE_REGION = REGION_EXTERNAL,
    REGION_OPENED, /* another process's block */
    REGION_GRAPH,  /* shared by allocations of one graph that take turns */
    REGION_RESERVATION,
    REGION_MAPPING,
};

struct region {
    enum region_kind kind;
    CUdeviceptr base;
    size_t size;
    uint64_t buffer_id;
    struct backing *backing;
    struct backing *page; /* pays for a small block, and for its neighbours */
    CUcontext context;    /* if it dies with one */
    CUmemoryPool pool;    /* pooled */
    bool free_is_queued;
    struct region *mappings; /* reservation */
    bool is_accessible;
    struct region *prev, *next;
};

struct backing *backing_create(CUdevice device, size_t size, size_t charged);
struct backing *backing_import(CUdevice device, size_t size);
void backing_release(struct backing *backing);

/* At the lowest free address, so that addresses are reused at once. NULL if none is left. */
struct region *region_create(enum region_kind kind, size_t size, size_t alignment);
/* Inside one page, among pages that only this context's small blocks use. Sets `page` if another
 * block is there already. */
struct region *region_create_small(CUcontext context, size_t size, size_t alignment);
void region_destroy(struct region *region);
void region_destroy_all_of(CUcontext context);
/* Lets the CPU use the region's addresses. */
void region_open_to_host(struct region *region);
/* The allocation or reservation around `address`. */
struct region *region_around(CUdeviceptr address);
/* The same, but inside a reservation the mapping. */
struct region *region_backed_at(CUdeviceptr address);
bool region_is_device_address(CUdeviceptr address);
bool region_is_accessible(CUdeviceptr address, size_t size);
/* Both take host addresses too. */
void region_read(CUdeviceptr from, void *to, size_t size);
void region_write(CUdeviceptr to, const void *from, size_t size);

/* memory.c, vmm.c, export.c, import.c, array.c */

/* The device bytes that an ordinary block takes. */
size_t memory_cost(size_t size);
CUresult vmm_find(CUmemGenericAllocationHandle handle, struct backing **backing);
/* Takes over one of the caller's references. */
CUmemGenericAllocationHandle vmm_add_handle(struct backing *backing);
/* Nothing says when a descriptor is closed, so whoever reads the books asks first. */
void export_release_closed(void);
void import_close_all_of(CUcontext context);
void array_destroy_all_of(CUcontext context);

/* host.c, pool.c, pool_choice.c */

bool host_is_pinned(CUdeviceptr address);
void host_free_all_of(CUcontext context);

/* The host has seen queued work complete. */
void pool_note_synchronisation(void);
void pool_note_free(CUstream stream, const struct region *region);
void pool_note_free_done(const struct region *region);
CUresult pool_device_for(const CUmemPoolProps *properties, CUdevice *device);
CUresult pool_properties(CUmemoryPool pool, CUmemPoolProps *properties);
/* For a pool about to be destroyed. Fails for a default one. */
CUresult pool_choice_forget(CUmemoryPool pool);
