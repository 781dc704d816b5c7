/* The cold memory failure in miniature: a speech server that keeps every voice it has ever used.
 *
 * Its sizes are a sixteenth of those of examples/pytorch_voices.py. After each request it prints
 * the voices that it has loaded and the MiB that the card has lost. It ends by reading every voice
 * back, or with status 2 when the card is full. */
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    VOICES = 34,
    TENSORS = 4,
    LARGEST_TENSOR = 8 * MIB,
    LAYERS = 2 * TENSORS,
    LAYER_SIZE = 36 * MIB,
    STATUS_OUT_OF_MEMORY = 2,
};

static const size_t TENSOR_SIZES[TENSORS] = {2 * MIB, LARGEST_TENSOR, 2 * MIB, 4 * MIB};

/* *sum += *weight + *sample */
static const char KERNEL[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                             ".visible .entry mix(.param .u64 sum, .param .u64 weight,\n"
                             "                    .param .u64 sample) {\n"
                             "  .reg .u64 %rd<3>;\n"
                             "  .reg .u32 %r<3>;\n"
                             "  ld.param.u64 %rd0, [sum];\n"
                             "  ld.param.u64 %rd1, [weight];\n"
                             "  ld.param.u64 %rd2, [sample];\n"
                             "  ld.global.u32 %r0, [%rd0];\n"
                             "  ld.global.u32 %r1, [%rd1];\n"
                             "  ld.global.u32 %r2, [%rd2];\n"
                             "  add.u32 %r0, %r0, %r1;\n"
                             "  add.u32 %r0, %r0, %r2;\n"
                             "  st.global.u32 [%rd0], %r0;\n"
                             "  ret;\n"
                             "}\n";

static CUfunction mix;
static CUdeviceptr sum, layers[LAYERS], voices[VOICES][TENSORS];

#define CHECK(call) check(call, #call)

static void check(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "voices: %s failed with CUDA error %d\n", call, (int)result);
    exit(result == CUDA_ERROR_OUT_OF_MEMORY ? STATUS_OUT_OF_MEMORY : EXIT_FAILURE);
}

static void expect(bool is_right, const char *what, int voice) {
    if (is_right)
        return;
    fprintf(stderr, "voices: %s of voice %d is wrong\n", what, voice);
    exit(EXIT_FAILURE);
}

static void open_gpu(void) {
    char name[128];
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDeviceGetName(name, sizeof name, device));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, KERNEL));
    CHECK(cuModuleGetFunction(&mix, module, "mix"));
    puts(name);
}

static long long used_bytes(void) {
    size_t available, total;
    CHECK(cuMemGetInfo(&available, &total));
    return (long long)(total - available);
}

static void load_model(void) {
    CHECK(cuMemAlloc(&sum, sizeof(uint32_t)));
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        CHECK(cuMemAlloc(&layers[layer], LAYER_SIZE));
        CHECK(cuMemsetD32(layers[layer], layer, 1));
    }
}

/* No two words of any voices are equal. */
static uint32_t first_word(int voice, int tensor) {
    return (uint32_t)(voice * TENSORS + tensor) * (LARGEST_TENSOR / sizeof(uint32_t));
}

/* The result lasts until the next call. */
static const void *tensor_on_disk(int voice, int tensor) {
    static uint32_t words[LARGEST_TENSOR / sizeof(uint32_t)];
    for (uint32_t i = 0; i < TENSOR_SIZES[tensor] / sizeof *words; i++)
        words[i] = first_word(voice, tensor) + i;
    return words;
}

static void load_voice(int voice) {
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        size_t size = TENSOR_SIZES[tensor];
        CHECK(cuMemAlloc(&voices[voice][tensor], size));
        CHECK(cuMemcpyHtoD(voices[voice][tensor], tensor_on_disk(voice, tensor), size));
    }
}

static void speak(int voice) {
    uint32_t expected = 0, spoken;
    CHECK(cuMemsetD32(sum, 0, 1));
    for (int layer = 0; layer < LAYERS; layer++) {
        void *arguments[] = {&sum, &layers[layer], &voices[voice][layer % TENSORS]};
        CHECK(cuLaunchKernel(mix, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
        expected += (uint32_t)layer + first_word(voice, layer % TENSORS);
    }
    CHECK(cuMemcpyDtoH(&spoken, sum, sizeof spoken));
    expect(spoken == expected, "the speech", voice);
}

static void verify_voice(int voice) {
    static char kept[LARGEST_TENSOR];
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        size_t size = TENSOR_SIZES[tensor];
        CHECK(cuMemcpyDtoH(kept, voices[voice][tensor], size));
        expect(memcmp(kept, tensor_on_disk(voice, tensor), size) == 0, "a tensor", voice);
    }
}

int main(void) {
    open_gpu();
    long long used_at_start = used_bytes();
    load_model();
    unsigned seed = 1;
    /* A new voice and a known one take turns. */
    for (int request = 0; request < 2 * VOICES; request++) {
        int loaded = request / 2 + 1, voice = request % 2 ? rand_r(&seed) % loaded : loaded - 1;
        if (!voices[voice][0])
            load_voice(voice);
        speak(voice);
        printf("%d %lld\n", loaded, (used_bytes() - used_at_start) / MIB);
    }
    for (int voice = 0; voice < VOICES; voice++)
        verify_voice(voice);
    return 0;
}
