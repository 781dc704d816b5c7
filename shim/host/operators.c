/* C++'s new and delete. The C++ library's own call malloc and free, and are only passed on. Those
 * of jemalloc and its like do not, so vramgov stands in front of them as it does of malloc. */
#include <dlfcn.h>

#include "shim/host/beneath.h"
#include "shim/host/blocks.h"
#include "shim/os/linux.h"

#define PLAIN_NEW "_Znwm"

/* A form is missing if the C++ library was not loaded at the start, as in Python. */
static struct {
#define NEW(symbol, ...) void *_Atomic symbol;
#define DELETE NEW
#include "shim/host/operators.def"
    atomic_bool go_round_malloc;
    /* The executable has its own, which the other forms of a C++ library would call. */
    atomic_bool are_replaced;
    atomic_bool is_bound;
} next;

/* At load or before, so that no call waits for the loader's lock later. */
__attribute__((constructor)) static void bind(void) {
    beneath_wake_wrappers();
    void *plain = os_symbol(RTLD_NEXT, PLAIN_NEW);
    void *first = os_symbol(os_loaded_library(NULL), PLAIN_NEW);
    next.go_round_malloc = plain && os_in_same_library(plain, beneath()->malloc);
    next.are_replaced = !plain && first && os_image_at(first).path[0] == '\0';
#define NEW(symbol, ...) next.symbol = plain ? os_symbol(RTLD_NEXT, #symbol) : NULL;
#define DELETE NEW
#include "shim/host/operators.def"
    next.is_bound = true;
}

/* The form in a C++ library that was loaded later, and perhaps privately. */
static void *find_late(const char *symbol, const void *caller) {
    void *form = os_shadowed_symbol(symbol, caller);
    void *library = form ? NULL : os_loaded_library("libstdc++.so.6");
    return library ? os_symbol(library, symbol) : form;
}

static void *next_form(void *_Atomic *known, const char *symbol, const void *caller) {
    if (!next.is_bound)
        bind();
    if (!*known && next.are_replaced)
        *known = find_late(symbol, caller);
    return *known;
}

static void *allocate_as_the_library_does(size_t size, size_t alignment) {
    size = size > 0 ? size : 1;
    return alignment > 1 ? aligned_alloc(alignment, units_round_up(size, alignment)) : malloc(size);
}

/* Only the C++ library can run the new-handler and throw, so a failure is tried again there. */
#define NEW(symbol, alignment, parameters, arguments)                                              \
    OS_EXPORT void *symbol parameters {                                                            \
        __typeof__(&symbol) form = next_form(&next.symbol, #symbol, CALLER);                       \
        void *pointer = !form                  ? allocate_as_the_library_does(size, alignment)     \
                        : next.go_round_malloc ? BLOCKS_OFFER(size, alignment)                     \
                                               : NULL;                                             \
        if (pointer || (!form && !(form = find_late(#symbol, CALLER))))                            \
            return pointer;                                                                        \
        return form arguments;                                                                     \
    }

#define DELETE(symbol, parameters, arguments)                                                      \
    OS_EXPORT void symbol parameters {                                                             \
        __typeof__(&symbol) form = next_form(&next.symbol, #symbol, CALLER);                       \
        if (!form || (next.go_round_malloc && label_is_on(pointer)))                               \
            free(pointer);                                                                         \
        else                                                                                       \
            form arguments;                                                                        \
    }

#include "shim/host/label.h"
#include "shim/host/operators.def"
