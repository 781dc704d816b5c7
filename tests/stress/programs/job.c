#include "tests/stress/programs/job.h"

enum {
    KERNEL_THREADS = 2,
    /* A fill leaves the other words, so that it does not hide an earlier lost write. */
    FILL_START = WINDOW_WORDS / 4,
    FILL_WORDS = WINDOW_WORDS / 2,
};

static CUdeviceptr address_of(struct window window) {
    return block_window(window.block, window.index);
}

static uint32_t *words_of(struct window window) {
    return window.block->words[window.index];
}

void job_submit(const struct job *job, const struct kernels *kernels, CUstream stream) {
    CUdeviceptr to = address_of(job->to), pointer = job->to.pointer;
    CUdeviceptr middle = to + FILL_START * sizeof(uint32_t);
    uint32_t count = WINDOW_WORDS, value = job->value;
    switch (job->kind) {
    case JOB_ADD_UNSEEN:
        gpu_launch(kernels->add_indirect, KERNEL_THREADS, stream,
                   (void *[]){&pointer, &count, &value});
        break;
    case JOB_ADD:
        gpu_launch(kernels->add, KERNEL_THREADS, stream, (void *[]){&to, &count, &value});
        break;
    case JOB_COPY:
        MUST(cuMemcpyDtoDAsync(middle, address_of(job->from), FILL_WORDS * sizeof(uint32_t),
                               stream));
        break;
    case JOB_FILL:
        MUST(cuMemsetD32Async(middle, value, FILL_WORDS, stream));
        break;
    }
}

void job_apply(const struct job *job) {
    uint32_t *words = words_of(job->to);
    if (job->kind == JOB_COPY || job->kind == JOB_FILL)
        for (size_t i = 0; i < FILL_WORDS; i++)
            words[FILL_START + i] = job->kind == JOB_COPY ? words_of(job->from)[i] : job->value;
    else
        for (size_t i = 0; i < WINDOW_WORDS; i++)
            words[i] += job->value;
}
