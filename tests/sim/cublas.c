/* A stand-in for the cuBLAS and cuBLASLt calls that the tested frameworks make. Each product
 * launches a kernel whose parameter holds the operands' addresses, and which computes nothing.
 * The symbols carry no version, so it stands in front of both cuBLAS 12 and 13.
 *
 * Any other call reaches NVIDIA's library, which finds the zeroed handle uninitialised and fails.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/runtime/runtime.h"
#include "tests/sim/standin.h"

/* The signatures are NVIDIA's, as far as the last argument that matters here. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

enum {
    ALLOC_FAILED = 3,
    EXECUTION_FAILED = 13,
    BIAS_POINTER = 8, /* a cublasLtMatmulDescAttributes_t */
};

/* A handle, or the description of a cuBLASLt product. */
struct object {
    char zeroed[OPAQUE_SIZE];
    CUstream stream;
    const void *bias;
};

struct operands {
    const void *a, *b, *c, *d, *bias;
};

static const char PTX[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                          ".visible .entry product(.param .align 8 .b8 operands[40]) { ret; }\n";
_Static_assert(sizeof(struct operands) == 40, "as the kernel declares it");

static CUkernel kernel;

static void load_kernel(void) {
    CUlibrary library;
    if (DRIVER(cuLibraryLoadData, 12000)(&library, PTX, NULL, NULL, 0, NULL, NULL, 0) ==
        CUDA_SUCCESS)
        DRIVER(cuLibraryGetKernel, 12000)(&kernel, library, "product");
}

static int launch(CUstream stream, struct operands operands) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_kernel);
    void *arguments[] = {&operands};
    CUresult result = DRIVER(cuLaunchKernel, 4000)((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, stream,
                                                   arguments, NULL);
    return result == CUDA_SUCCESS ? SUCCESS : EXECUTION_FAILED;
}

static int multiply(const struct object *handle, const void *a, const void *b, const void *c) {
    return launch(handle->stream, (struct operands){a, b, c});
}

int cublasCreate_v2(struct object **out) {
    *out = calloc(1, sizeof **out);
    return *out ? SUCCESS : ALLOC_FAILED;
}

int cublasDestroy_v2(struct object *handle) {
    free(handle);
    return SUCCESS;
}

int cublasSetStream_v2(struct object *handle, CUstream stream) {
    handle->stream = stream;
    return SUCCESS;
}

SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)

int cublasGetMathMode(const struct object *handle, int *mode) {
    *mode = 0;
    return SUCCESS;
}

int cublasSgemm_v2(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                   const void *alpha, const void *a, int lda, const void *b, int ldb,
                   const void *beta, void *c) {
    return multiply(handle, a, b, c);
}

int cublasSgemv_v2(const struct object *handle, int op, int m, int n, const void *alpha,
                   const void *a, int lda, const void *x, int step_x, const void *beta, void *y) {
    return multiply(handle, a, x, y);
}

int cublasSgeam(const struct object *handle, int op_a, int op_b, int m, int n, const void *alpha,
                const void *a, int lda, const void *beta, const void *b, int ldb, void *c) {
    return multiply(handle, a, b, c);
}

int cublasSgemmEx(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                  const void *alpha, const void *a, int type_a, int lda, const void *b, int type_b,
                  int ldb, const void *beta, void *c) {
    return multiply(handle, a, b, c);
}

int cublasSgemmStridedBatched(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                              const void *alpha, const void *a, int lda, long long stride_a,
                              const void *b, int ldb, long long stride_b, const void *beta,
                              void *c) {
    return multiply(handle, a, b, c);
}

int cublasGemmEx(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                 const void *alpha, const void *a, int type_a, int lda, const void *b, int type_b,
                 int ldb, const void *beta, void *c) {
    return multiply(handle, a, b, c);
}

/* The operands are tables in device memory, so the matrices stay unseen, as with the real one. */
int cublasGemmBatchedEx(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                        const void *alpha, const void *a, int type_a, int lda, const void *b,
                        int type_b, int ldb, const void *beta, void *c) {
    return multiply(handle, a, b, c);
}

int cublasGemmStridedBatchedEx(const struct object *handle, int op_a, int op_b, int m, int n, int k,
                               const void *alpha, const void *a, int type_a, int lda,
                               long long stride_a, const void *b, int type_b, int ldb,
                               long long stride_b, const void *beta, void *c) {
    return multiply(handle, a, b, c);
}

CREATES(cublasLtCreate)
CREATES(cublasLtMatrixLayoutCreate)
CREATES(cublasLtMatmulPreferenceCreate)
SUCCEEDS(cublasLtDestroy)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)

int cublasLtMatmulDescCreate(struct object **out) {
    return cublasCreate_v2(out);
}

int cublasLtMatmulDescDestroy(struct object *product) {
    return cublasDestroy_v2(product);
}

int cublasLtMatmulDescSetAttribute(struct object *product, int attribute, const void *value) {
    if (attribute == BIAS_POINTER)
        memcpy(&product->bias, value, sizeof product->bias);
    return SUCCESS;
}

int cublasLtMatmul(void *handle, const struct object *product, const void *alpha, const void *a,
                   void *layout_a, const void *b, void *layout_b, const void *beta, const void *c,
                   void *layout_c, void *d, void *layout_d, const void *algorithm, void *workspace,
                   size_t workspace_size, CUstream stream) {
    return launch(stream, (struct operands){a, b, c, d, product->bias});
}

/* cublasLtMatmulHeuristicResult_t */
struct heuristic {
    unsigned long long algorithm[8];
    size_t workspace_size;
    int status;
    float waves;
    int reserved[4];
};

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, struct heuristic *results,
                                   int *found) {
    *found = wanted > 0;
    memset(results, 0, (size_t)*found * sizeof *results);
    return SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
