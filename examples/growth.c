/* The cache growth failure in miniature: a server whose requests keep changing shape.
 *
 * Like a framework, it keeps every freed buffer for the next request of the same size, and empties
 * that cache only when the driver is out of memory. After each request it prints the MiB that the
 * request needed and the MiB that the card has lost. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    REQUESTS = 60,
    LONGEST_INPUT = 512,
    BUFFERS_PER_REQUEST = 3,
    MIB = 1 << 20,
};

static const size_t BYTES_PER_TOKEN[BUFFERS_PER_REQUEST] = {16 << 10, 64 << 10, 200 << 10};

struct buffer {
    CUdeviceptr address;
    size_t size;
};

static struct buffer cache[REQUESTS * BUFFERS_PER_REQUEST];
static int cached;

static void check(CUresult result, const char *what) {
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "growth: %s failed with CUDA error %d\n", what, (int)result);
    exit(EXIT_FAILURE);
}

static struct buffer acquire(size_t size) {
    for (int i = 0; i < cached; i++) {
        struct buffer buffer = cache[i];
        if (buffer.size == size) {
            cache[i] = cache[--cached];
            return buffer;
        }
    }
    struct buffer buffer = {.size = size};
    if (cuMemAlloc(&buffer.address, size) == CUDA_SUCCESS)
        return buffer;
    while (cached > 0)
        check(cuMemFree(cache[--cached].address), "cuMemFree");
    check(cuMemAlloc(&buffer.address, size), "cuMemAlloc");
    return buffer;
}

/* Returns the bytes that the request needed. */
static size_t serve(size_t tokens) {
    struct buffer buffers[BUFFERS_PER_REQUEST];
    size_t needed = 0;
    for (int i = 0; i < BUFFERS_PER_REQUEST; i++) {
        buffers[i] = acquire(tokens * BYTES_PER_TOKEN[i]);
        check(cuMemsetD8(buffers[i].address, 0, tokens), "cuMemsetD8");
        needed += buffers[i].size;
    }
    check(cuStreamSynchronize(NULL), "cuStreamSynchronize");
    for (int i = 0; i < BUFFERS_PER_REQUEST; i++)
        cache[cached++] = buffers[i];
    return needed;
}

static long long free_bytes(void) {
    size_t available, total;
    check(cuMemGetInfo(&available, &total), "cuMemGetInfo");
    return (long long)available;
}

int main(void) {
    CUdevice device;
    CUcontext context;
    char name[128];
    check(cuInit(0), "cuInit");
    check(cuDeviceGet(&device, 0), "cuDeviceGet");
    check(cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
    check(cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    check(cuCtxSetCurrent(context), "cuCtxSetCurrent");
    puts(name);

    long long free_at_start = free_bytes();
    unsigned seed = 1;
    for (int request = 0; request < REQUESTS; request++) {
        size_t needed = serve(1 + (size_t)rand_r(&seed) % LONGEST_INPUT);
        printf("%zu %lld\n", needed / MIB, (free_at_start - free_bytes()) / MIB);
    }
    return 0;
}
