/* What the core needs from a framework's adapter, and the calls that reach all attached ones.
 *
 * config/adapters.h says how to add one. */
#pragma once

#include "base/ranges.h"
#include "config/adapters.h"
#include "shim/core/reclaim.h"

enum detection {
    FRAMEWORK_ABSENT, /* ask again when more libraries have been loaded */
    FRAMEWORK_ATTACHED,
    FRAMEWORK_DECLINED, /* for good; the adapter has said why */
};

enum free_reason {
    FREE_BY_PROGRAM,    /* an ordinary free, which the own cache may keep */
    FREE_HANDED_OVER,   /* the framework is releasing its cache because vramgov asked */
    FREE_TO_MAKE_ROOM,  /* it has been refused an allocation, and will ask again */
    FREE_MEANT_FOR_GOOD /* the framework is releasing its cache because memory is wanted back */
};

struct handed_over {
    uint64_t last_use;
    struct interval reachable; /* when it held tensors that a live graph may use, or empty */
    void *stream;              /* the only one whose work may still use it */
};

/* Code that is about to use a device. */
struct client {
    const void *code;
    uint64_t working_set_bytes; /* as the device reports it; 0 if there is none */
};

/* A call that the program is making now. */
struct gpu_call {
    const void *caller;
    bool allocates;
    uint64_t shortfall_bytes; /* it will be refused unless this much is released */
};

/* What the framework has to do with the allocation that this thread is making. */
enum framework_call {
    FRAMEWORK_NOT_INVOLVED,
    /* The adapter has called it. The allocation must fail, and not as out-of-memory, which the
     * framework would answer by emptying its cache. */
    FRAMEWORK_CALLED_BY_VRAMGOV,
    FRAMEWORK_ASKING,
    FRAMEWORK_ASKING_AND_CAN_RELEASE, /* from inside this call, if that is a plain allocation */
};

struct adapter {

    /* One of these: look among the loaded libraries, or at one client's. The client may be in the
     * middle of starting up, so it must not be called. */
    enum detection (*detect)(void);
    enum detection (*recognise)(struct client client);

    /* The rest is optional. */
    /* What can be released on a device or on ANY_DEVICE, and a best effort to release this much of
     * it. The second is called on the worker, or where the adapter has asked from CALLER_SAFE_HOOK.
     */
    uint64_t (*cached_bytes)(int device);
    void (*release)(int device, uint64_t bytes);
    /* All that holds no tensor, where that is more than can be released. */
    uint64_t (*unused_bytes)(int device);
    enum framework_call (*current_call)(void);
    /* The limit refuses this thread. True if the program will empty its cache and ask again. */
    bool (*note_refusal)(void);
    /* Whether to answer an allocation with out-of-memory. */
    bool (*refuses)(uint64_t size);
    /* Whether the code at `caller` would use a refused no-copy buffer without checking it. */
    bool (*needs_its_views)(const void *caller);
    /* Fills in `segment` with FREE_HANDED_OVER and FREE_TO_MAKE_ROOM. */
    enum free_reason (*explain_free)(uint64_t address, struct handed_over *segment);
    /* Called inside the gate, for every caller: the adapter picks out those where it is safe. */
    void (*at_call)(struct gpu_call call);
    /* Has the framework keep this much in residency sets. For the worker, inside the gate. */
    void (*wire)(uint64_t bytes);
};

#define ADAPTER_DECLARATION(id, name, is_automatic) extern const struct adapter id##_ADAPTER;
ADAPTER_TABLE(ADAPTER_DECLARATION)

void adapters_detect(void);
void adapters_recognise(struct client client);

bool adapters_any_attached(void);

/* Whether an adapter has attached, or has said why not. */
bool adapters_know_program(void);

/* Whether a framework is there whose cache cannot be measured. */
bool adapters_miss_cache(void);

/* Appends the names of the attached adapters, or "none". */
void adapters_describe(char *buffer, size_t capacity);

/* The attached adapters' caches as one. */
extern const struct reclaimer FRAMEWORK_RECLAIMER;

uint64_t adapters_unused_bytes(int device);
enum framework_call adapters_current_call(void);

static inline bool adapters_is_asking(void) {
    return adapters_current_call() >= FRAMEWORK_ASKING;
}

bool adapters_note_refusal(void);
bool adapters_refuse(uint64_t size);

bool adapters_need_view(const void *caller);
enum free_reason adapters_explain_free(uint64_t address, struct handed_over *segment);
void adapters_at_call(struct gpu_call call);

/* False if no adapter can. */
bool adapters_wire(uint64_t bytes);
