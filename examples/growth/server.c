/* The cache growth failure in miniature: a server whose requests keep changing shape.
 *
 * Like a framework, it keeps every freed buffer for the next request of the same size, and empties
 * that cache only when the driver is out of memory. After each request it prints the MiB that the
 * request needed and the MiB that the card has lost. */
#include <stdio.h>
#include <stdlib.h>

#include "examples/growth/gpu.h"

enum {
    REQUESTS = 60,
    LONGEST_INPUT = 512,
    BUFFERS_PER_REQUEST = 3,
    MIB = 1 << 20,
};

static const size_t BYTES_PER_TOKEN[BUFFERS_PER_REQUEST] = {16 << 10, 64 << 10, 200 << 10};

struct buffer {
    gpu_memory memory;
    size_t size;
};

static struct buffer cache[REQUESTS * BUFFERS_PER_REQUEST];
static int cached;

static struct buffer acquire(size_t size) {
    for (int i = 0; i < cached; i++) {
        struct buffer buffer = cache[i];
        if (buffer.size == size) {
            cache[i] = cache[--cached];
            return buffer;
        }
    }
    gpu_memory memory = gpu_allocate(size);
    if (!memory) {
        while (cached > 0)
            gpu_free(cache[--cached].memory);
        memory = gpu_allocate(size);
    }
    if (!memory) {
        fputs("growth: out of GPU memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return (struct buffer){memory, size};
}

/* Returns the bytes that the request needed. */
static size_t serve(size_t tokens) {
    struct buffer buffers[BUFFERS_PER_REQUEST];
    size_t needed = 0;
    for (int i = 0; i < BUFFERS_PER_REQUEST; i++) {
        buffers[i] = acquire(tokens * BYTES_PER_TOKEN[i]);
        needed += buffers[i].size;
    }
    gpu_compute(buffers[0].memory, tokens);
    for (int i = 0; i < BUFFERS_PER_REQUEST; i++)
        cache[cached++] = buffers[i];
    return needed;
}

int main(void) {
    puts(gpu_open());
    long long used_at_start = gpu_used_bytes();
    unsigned seed = 1;
    for (int request = 0; request < REQUESTS; request++) {
        size_t needed = serve(1 + (size_t)rand_r(&seed) % LONGEST_INPUT);
        printf("%zu %lld\n", needed / MIB, (gpu_used_bytes() - used_at_start) / MIB);
    }
    return 0;
}
