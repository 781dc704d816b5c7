/* What counts as work on the host, and where the worker may be started from. `caller` is the code
 * that called the hook. Call these with no lock held. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/extents.h"
#include "shim/host_memory.h"
#include "shim/log.h"

/* A small tool is silent at every level. */
#define LOG_IF_AT_WORK(...) (activity_has_begun() ? LOG(__VA_ARGS__) : (void)0)

/* Calls the loader. */
void activity_prepare(host_work_fn *note_work);
void activity_forget_in_child(void);

void activity_note_request(uint64_t bytes, const void *caller);

/* False if nobody might come to trim what this code frees. */
bool activity_may_cache_for(const void *caller);
/* The work that freeing these pages stands for. It is noted once they are cached. */
uint64_t activity_weigh(struct extent pages);
void activity_note_free(uint64_t weight_bytes);

bool activity_has_begun(void);
