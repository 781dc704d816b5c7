/* Which freed memory a live graph may still use.
 *
 * A graph has addresses baked into it, and can read more from memory. A program that drops such a
 * buffer goes on working for as long as its framework keeps the memory cached. So every buffer that
 * was live while a graph was being recorded counts as reachable, until that graph is destroyed.
 *
 * Times are the stamps of runtime/process.h. */
#pragma once

#include "base/ranges.h"

/* The back end reports graphs by their handles, whether executable or not. */

/* Gives the stamp to pass to the second, whose graph is NULL if the capture made none. */
uint64_t graph_reach_begin_capture(void);
void graph_reach_end_capture(uint64_t began, const void *graph, const void *stream);

/* The graph is now a copy of `source`, which need not be known. With NULL, it has been edited. */
void graph_reach_note_change(const void *graph, const void *source);

/* After its destruction. `stamp` was taken before, since the handle may be in use again. */
void graph_reach_forget(const void *graph, uint64_t stamp);

/* Whoever keeps freed memory reports its buffers. In a program without graphs, each is one load. */

/* True if the buffer was allocated during a capture. */
bool graph_reach_note_allocation(uint64_t address);

struct freed_buffer {
    struct interval reachable; /* its life, or empty if no graph can use it */
    /* Both are of a buffer that was allocated in a capture, and so belongs to that graph. */
    bool is_private; /* that graph still lives */
    bool is_lent;    /* a later graph may use the buffer too, as with cuBLAS's workspace */
    /* Of a capture that this thread has just ended, and not yet instantiated. Otherwise NULL. */
    const void *ended_stream;
};

/* PyTorch allocates a few scalars for each capture, and frees them at its end, in its stream, if
 * the graph has not used them. They are no reason to keep any memory. */
static inline bool graph_reach_is_unused_scalar(struct freed_buffer buffer, uint64_t size,
                                                const void *stream) {
    return stream && stream == buffer.ended_stream && size <= 512;
}

struct freed_buffer graph_reach_note_free(uint64_t address);

/* Whether a live graph was recorded during this time. */
bool graph_reach_covers(struct interval time);

/* Grows whenever an answer of graph_reach_covers may have changed to false. */
uint64_t graph_reach_generation(void);
