/* Kernels and their launches. One that has no program only takes its place in the stream. */
#include "tests/sim/driver/kernel.h"

struct kernel *kernel_create(const char *name, size_t name_length) {
    struct kernel *kernel = new_object(sizeof *kernel);
    kernel->name = memcpy(new_object(name_length + 1), name, name_length);
    kernel->references = 1;
    return kernel;
}

void kernel_add_parameter(struct kernel *kernel, size_t offset, size_t size) {
    struct parameter *grown =
        realloc(kernel->parameters, (kernel->parameter_count + 1) * sizeof *grown);
    if (!grown)
        die("out of host memory");
    grown[kernel->parameter_count++] = (struct parameter){offset, size};
    kernel->parameters = grown;
}

void kernel_release(struct kernel *kernel) {
    if (--kernel->references > 0)
        return;
    free(kernel->name);
    free(kernel->parameters);
    free(kernel->program);
    free(kernel);
}

size_t kernel_argument_size(const struct kernel *kernel) {
    if (!kernel || kernel->parameter_count == 0)
        return 0;
    struct parameter last = kernel->parameters[kernel->parameter_count - 1];
    return last.offset + last.size;
}

static CUresult find_packed_arguments(void **extra, size_t needed, const void **buffer) {
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            *buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(needed == 0 || (*buffer && size && *size >= needed));
    return CUDA_SUCCESS;
}

/* `packed` is NULL if the arguments come one by one. */
static struct launch *create_launch(struct kernel *kernel, const CUDA_KERNEL_NODE_PARAMS_v2 *given,
                                    const unsigned char *packed) {
    size_t count = kernel ? kernel->parameter_count : 0, size = kernel_argument_size(kernel);
    struct launch *launch = new_object(sizeof *launch + count * sizeof(void *));
    unsigned char *arguments = new_object(size + 1);
    *launch = (struct launch){kernel,
                              *given,
                              arguments,
                              size,
                              .references = 1,
                              .extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments,
                                        CU_LAUNCH_PARAM_BUFFER_SIZE, &launch->argument_size}};
    for (size_t i = 0; i < count; i++) {
        struct parameter parameter = kernel->parameters[i];
        launch->pointers[i] = arguments + parameter.offset;
        if (packed)
            memcpy(launch->pointers[i], packed + parameter.offset, parameter.size);
        else if (given->kernelParams)
            memcpy(launch->pointers[i], given->kernelParams[i], parameter.size);
    }
    launch->description.kernelParams = given->kernelParams && count > 0 ? launch->pointers : NULL;
    launch->description.extra = given->extra ? launch->extra : NULL;
    if (kernel)
        kernel->references++;
    return launch;
}

void launch_release(struct launch *launch) {
    if (!launch || --launch->references > 0)
        return;
    if (launch->kernel)
        kernel_release(launch->kernel);
    free(launch->arguments);
    free(launch);
}

void launch_retain(struct launch *launch) {
    if (launch)
        launch->references++;
}

CUresult kernel_make_work(const CUDA_KERNEL_NODE_PARAMS_v2 *given, struct work *work) {
    struct kernel *kernel;
    TRY(module_find_kernel(given->func ? given->func : (CUfunction)given->kern, &kernel));
    uint64_t threads = (uint64_t)given->blockDimX * given->blockDimY * given->blockDimZ;
    REQUIRE(given->gridDimX > 0 && given->gridDimY > 0 && given->gridDimZ > 0);
    REQUIRE(threads > 0 && threads <= MOST_THREADS_PER_BLOCK);
    REQUIRE(!given->kernelParams || !given->extra);
    REQUIRE(given->kernelParams || given->extra || kernel_argument_size(kernel) == 0);
    const void *packed = NULL;
    if (given->extra)
        TRY(find_packed_arguments(given->extra, kernel_argument_size(kernel), &packed));
    *work = (struct work){.advance = kernel && kernel->program ? ptx_advance : NULL,
                          .launch = create_launch(kernel, given, packed)};
    return CUDA_SUCCESS;
}

CUresult sim_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, CUstream stream, void **parameters,
                            void **extra) {
    TRY(stream_resolve(stream, &stream));
    CUDA_KERNEL_NODE_PARAMS_v2 description = {function, grid_x,  grid_y,       grid_z,     block_x,
                                              block_y,  block_z, shared_bytes, parameters, extra};
    struct work work;
    TRY(kernel_make_work(&description, &work));
    CUresult result = queue_submit(stream, work);
    launch_release(work.launch);
    return result;
}

CUresult sim_cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction function, void **parameters,
                              void **extra) {
    REQUIRE(launch);
    return sim_cuLaunchKernel(function, launch->gridDimX, launch->gridDimY, launch->gridDimZ,
                              launch->blockDimX, launch->blockDimY, launch->blockDimZ,
                              launch->sharedMemBytes, launch->hStream, parameters, extra);
}

/* All the threads of any launch are resident here. */
CUresult sim_cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                       unsigned grid_z, unsigned block_x, unsigned block_y,
                                       unsigned block_z, unsigned shared_bytes, CUstream stream,
                                       void **parameters) {
    return sim_cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                              shared_bytes, stream, parameters, NULL);
}
