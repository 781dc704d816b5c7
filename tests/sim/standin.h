/* For the stand-ins of cuBLAS and cuDNN, which compute nothing. Both succeed with 0. */
#pragma once

enum {
    SUCCESS = 0,
    /* More than NVIDIA's libraries read of an object before they find it uninitialised. */
    OPAQUE_SIZE = 1 << 16,
};

/* For functions that return only a status, and so need no prototype. */
#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return SUCCESS;                                                                            \
    }

/* For functions whose first argument receives a handle. */
#define CREATES(name)                                                                              \
    int name(void **handle) {                                                                      \
        static _Alignas(64) char zeroed_object[OPAQUE_SIZE];                                       \
        *handle = zeroed_object;                                                                   \
        return SUCCESS;                                                                            \
    }
