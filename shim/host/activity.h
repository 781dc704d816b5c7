/* What counts as work on the host, and where the worker may be started from. `caller` is the code
 * that called the hook. Call these with no lock held. */
#pragma once

#include "policy/extents.h"
#include "shim/host_memory.h"
#include "shim/log.h"

/* A small tool is silent at every level. */
#define LOG_IF_AT_WORK(...) (activity_has_begun() ? LOG(__VA_ARGS__) : (void)0)

/* Calls the loader. */
void activity_prepare(const struct host_core *core, bool sees_frees);
void activity_forget_in_child(void);

/* The C library allocates and frees under locks that starting a thread needs. */
bool activity_is_c_library(const void *caller);

/* As in shim/host_memory.h. */
bool activity_is_own_thread(void);
bool activity_dismiss_worker(void);

void activity_note_request(uint64_t bytes);
/* For a large block whose free will not be seen. */
void activity_count(uint64_t bytes);

/* Whether these freed pages are sure of an idle trim if they are cached. */
bool activity_may_cache(struct extent pages, const void *caller);
/* Once they are cached or released. */
void activity_note_free(uint64_t bytes, const void *caller);

bool activity_has_begun(void);
