/* Modules, libraries, and the handles of their kernels. */
#include <stdio.h>

#include "tests/sim/driver/cubin.h"
#include "tests/sim/driver/kernel.h"

/* A library is a module under another name. */
struct CUmod_st {
    bool is_opaque;     /* it cannot be read, so it has a kernel of any name */
    struct cubin cubin; /* if it has one, `kernels` are only those that have been asked for */
    struct kernel *kernels;
    struct CUmod_st *prev, *next;
};

struct handle {
    struct CUfunc_st {
        char unused;
    } function;
    struct CUkern_st {
        char unused;
    } library_kernel;
    CUmodule module;
    struct kernel *kernel;
    struct handle *prev, *next;
};

static CUmodule modules;
static struct handle *handles;
static struct recycler spare_modules, spare_handles;

static CUresult check(CUmodule handle) {
    CUmodule module = modules;
    while (module && module != handle)
        module = module->next;
    return module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult load(CUmodule *out, const void *image) {
    REQUIRE(out && image);
    struct CUmod_st module = {0};
    bool is_compiled = cubin_load(image, &module.cubin);
    module.is_opaque = !is_compiled && !ptx_is_text(image);
    if (!is_compiled && !module.is_opaque)
        TRY(ptx_read_kernels(image, &module.kernels));
    *out = recycler_take(&spare_modules, sizeof module);
    **out = module;
    DL_PREPEND(modules, *out);
    return CUDA_SUCCESS;
}

static CUresult add_kernel(CUmodule module, const char *name, struct kernel **out) {
    struct cubin_kernel compiled = {0};
    if (!module->is_opaque &&
        !(module->cubin.bytes && cubin_find_kernel(&module->cubin, name, &compiled)))
        return CUDA_ERROR_NOT_FOUND;
    *out = kernel_create(name, strlen(name));
    for (size_t index = 0, offset, size; cubin_parameter(compiled, index, &offset, &size); index++)
        kernel_add_parameter(*out, offset, size);
    LL_PREPEND(module->kernels, *out);
    return CUDA_SUCCESS;
}

static CUresult handle_named(CUmodule module, const char *name, struct handle **out) {
    TRY(check(module));
    REQUIRE(name);
    struct kernel *kernel = module->kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    if (!kernel)
        TRY(add_kernel(module, name, &kernel));
    DL_SEARCH_SCALAR(handles, *out, kernel, kernel);
    if (!*out) {
        *out = recycler_take(&spare_handles, sizeof **out);
        **out = (struct handle){.module = module, .kernel = kernel};
        DL_PREPEND(handles, *out);
    }
    return CUDA_SUCCESS;
}

static struct handle *handle_at(const void *address) {
    struct handle *handle = handles;
    while (handle && address != &handle->function && address != &handle->library_kernel)
        handle = handle->next;
    return handle;
}

CUresult module_find_kernel(CUfunction function, struct kernel **kernel) {
    const struct handle *handle = handle_at(function);
    *kernel = handle && !handle->module->is_opaque ? handle->kernel : NULL;
    return handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult sim_cuModuleLoadData(CUmodule *out, const void *image) {
    TRY(context_check());
    return load(out, image);
}

/* PTX is read as a string, and a file of it has no terminator. */
CUresult sim_cuModuleLoad(CUmodule *out, const char *path) {
    TRY(context_check());
    REQUIRE(path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    char *image = size > 0 ? new_object((size_t)size + 1) : NULL;
    bool is_read = image && fseek(file, 0, SEEK_SET) == 0 && fread(image, (size_t)size, 1, file);
    fclose(file);
    CUresult result = is_read ? load(out, image) : CUDA_ERROR_INVALID_IMAGE;
    free(image);
    return result;
}

CUresult sim_cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned option_count,
                                CUjit_option *options, void **values) {
    REQUIRE(option_count == 0 || (options && values));
    return sim_cuModuleLoadData(out, image);
}

CUresult sim_cuModuleLoadFatBinary(CUmodule *out, const void *binary) {
    return sim_cuModuleLoadData(out, binary);
}

CUresult sim_cuModuleUnload(CUmodule module) {
    TRY(check(module));
    struct handle *handle, *next_handle;
    DL_FOREACH_SAFE(handles, handle, next_handle) {
        if (handle->module == module) {
            DL_DELETE(handles, handle);
            recycler_give(&spare_handles, handle);
        }
    }
    struct kernel *kernel, *next_kernel;
    LL_FOREACH_SAFE(module->kernels, kernel, next_kernel) {
        kernel_release(kernel);
    }
    free(module->cubin.bytes);
    DL_DELETE(modules, module);
    recycler_give(&spare_modules, module);
    return CUDA_SUCCESS;
}

CUresult sim_cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    struct handle *handle;
    REQUIRE(out);
    TRY(handle_named(module, name, &handle));
    *out = &handle->function;
    return CUDA_SUCCESS;
}

CUresult sim_cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options,
                               void **jit_values, unsigned jit_option_count,
                               CUlibraryOption *options, void **values, unsigned option_count) {
    REQUIRE(jit_option_count == 0 || (jit_options && jit_values));
    REQUIRE(option_count == 0 || (options && values));
    return load((CUmodule *)out, image);
}

CUresult sim_cuLibraryUnload(CUlibrary library) {
    return sim_cuModuleUnload((CUmodule)library);
}

CUresult sim_cuLibraryGetModule(CUmodule *out, CUlibrary library) {
    TRY(context_check());
    TRY(check((CUmodule)library));
    REQUIRE(out);
    *out = (CUmodule)library;
    return CUDA_SUCCESS;
}

CUresult sim_cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name) {
    struct handle *handle;
    REQUIRE(out);
    TRY(handle_named((CUmodule)library, name, &handle));
    *out = &handle->library_kernel;
    return CUDA_SUCCESS;
}

CUresult sim_cuKernelGetFunction(CUfunction *out, CUkernel kernel) {
    TRY(context_check());
    struct handle *handle = handle_at(kernel);
    if (!handle || kernel != &handle->library_kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(out);
    *out = &handle->function;
    return CUDA_SUCCESS;
}

static CUresult describe_parameter(const struct kernel *kernel, size_t index, size_t *offset,
                                   size_t *size) {
    REQUIRE(offset && index < kernel->parameter_count);
    *offset = kernel->parameters[index].offset;
    if (size)
        *size = kernel->parameters[index].size;
    return CUDA_SUCCESS;
}

CUresult sim_cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    const struct handle *handle = handle_at(function);
    if (!handle || function != &handle->function)
        return CUDA_ERROR_INVALID_HANDLE;
    return describe_parameter(handle->kernel, index, offset, size);
}

CUresult sim_cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    const struct handle *handle = handle_at(kernel);
    if (!handle || kernel != &handle->library_kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    return describe_parameter(handle->kernel, index, offset, size);
}

CUresult sim_cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    (void)attribute, (void)value;
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult sim_cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference) {
    REQUIRE(preference <= CU_FUNC_CACHE_PREFER_EQUAL);
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Every kernel is a small one, built for this card. */
CUresult sim_cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    static const int ATTRIBUTES[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MOST_THREADS_PER_BLOCK,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 80,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 80,
    };
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
    *value = ATTRIBUTES[attribute];
    return CUDA_SUCCESS;
}
