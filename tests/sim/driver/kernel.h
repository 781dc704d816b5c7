/* Kernels, as modules, launches and graphs see them. */
#pragma once

#include "tests/sim/driver/sim.h"

enum {
    MOST_THREADS_PER_BLOCK = 1024
};

/* Its module holds one reference, and each launch of it another. */
struct kernel {
    char *name;
    struct parameter {
        size_t offset, size;
    } * parameters;
    size_t parameter_count;
    struct program *program; /* one allocation; NULL if the kernel is not run */
    int references;
    struct kernel *next; /* in its module */
};

/* A kernel with its arguments. It never changes, so queued work and graph nodes share it. */
struct launch {
    struct kernel *kernel;                  /* NULL if nothing is known of it */
    CUDA_KERNEL_NODE_PARAMS_v2 description; /* as given, but pointing to the copies below */
    unsigned char *arguments;
    size_t argument_size;
    void *extra[5];
    int references;
    void *pointers[]; /* to each argument */
};

/* kernel.c */

/* Has one reference, no parameters and no program. */
struct kernel *kernel_create(const char *name, size_t name_length);
void kernel_add_parameter(struct kernel *kernel, size_t offset, size_t size);
size_t kernel_argument_size(const struct kernel *kernel);
void kernel_release(struct kernel *kernel);
/* Copies the arguments. The caller must release `work->launch`. */
CUresult kernel_make_work(const CUDA_KERNEL_NODE_PARAMS_v2 *description, struct work *work);

/* module.c */

/* Takes a function's handle or a kernel's. Gives NULL for code of which nothing is known. */
CUresult module_find_kernel(CUfunction handle, struct kernel **kernel);

/* ptx_entry.c, ptx_run.c */

bool ptx_is_text(const void *image);
/* A list of the text's kernels. The caller must release each. */
CUresult ptx_read_kernels(const char *text, struct kernel **kernels);
/* Gives each unfinished thread of a launch one turn. */
CUresult ptx_advance(struct work *work);
