/* Hooks the methods of classes that are found at run time. Metal's own are private, and differ
 * from one GPU to the next. */
#pragma once

#include <stdbool.h>

#include "shim/metal/api.h"

struct call {
    id self;
    SEL selector;
    uintptr_t arguments[4];
    const void *caller;
    method_fn *original;
};

/* Otherwise a hook runs only while vramgov governs, and only for the outermost call on its thread.
 * That is how each byte counts once when a method calls another, its superclass or a wrapped
 * object. */
enum hook_flag {
    HOOK_ALWAYS = 1 << 0,
    HOOK_IF_PRESENT = 1 << 1, /* older systems lack the method */
};

struct hook {
    const char *selector; /* NULL ends a list */
    uintptr_t (*run)(const struct call *call);
    unsigned flags;
};

/* False, with one warning, if the class lacks a method that it should have. */
bool patch_class_of(id object, const struct hook *hooks);

uintptr_t patch_call_original(const struct call *call);

/* Sends a message that no ordinary hook sees. */
uintptr_t patch_send_unhooked(id object, const char *name);
