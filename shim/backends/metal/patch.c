/* Hooks the methods of classes that are found at run time. Metal's own are private, and differ
 * from one GPU to the next. */
#include <stdatomic.h>

#include "base/units.h"
#include "config/settings.h"
#include "os/lock.h"
#include "shim/backends/metal/metal.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"

/* Each pair of a class and a method has a slot, and a thunk that knows it. With one thunk for all,
 * a hooked subclass that calls its hooked superclass would come back to its own method. */
static struct slot {
    const struct hook *hook;
    method_fn *original;
} slots[0200];

static struct patched {
    Class class;
    const struct hook *hooks;
    bool is_complete;
} patched[64];

/* Both tables only grow, so they are read without the lock. */
static size_t slot_count;
static atomic_size_t patched_count;

static _Thread_local unsigned depth;

uintptr_t patch_call_original(const struct call *call) {
    const uintptr_t *arguments = call->arguments;
    depth++;
    uintptr_t result = call->original(call->self, call->selector, arguments[0], arguments[1],
                                      arguments[2], arguments[3]);
    depth--;
    return result;
}

uintptr_t patch_send_unhooked(id object, const char *name) {
    depth++;
    uintptr_t result = send_to(object, name);
    depth--;
    return result;
}

static uintptr_t dispatch(const struct slot *slot, struct call call) {
    call.original = slot->original;
    bool runs = slot->hook->flags & HOOK_ALWAYS || (depth == 0 && process_is_governed());
    return runs ? slot->hook->run(&call) : patch_call_original(&call);
}

/* Applies X to the octal numbers 0000 to 0177. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define THIRTY_TWO(X, n, a, b, c, d) EIGHT(X, n##a) EIGHT(X, n##b) EIGHT(X, n##c) EIGHT(X, n##d)
#define SIXTY_FOUR(X, n) THIRTY_TWO(X, n, 0, 1, 2, 3) THIRTY_TWO(X, n, 4, 5, 6, 7)
#define EACH_SLOT(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01)

#define DEFINE_THUNK(n)                                                                            \
    static uintptr_t thunk_##n(id self, SEL selector, uintptr_t a, uintptr_t b, uintptr_t c,       \
                               uintptr_t d) {                                                      \
        return dispatch(&slots[n],                                                                 \
                        (struct call){self, selector, {a, b, c, d}, __builtin_return_address(0)}); \
    }
#define NAME_THUNK(n) thunk_##n,

EACH_SLOT(DEFINE_THUNK)
static void *const THUNKS[COUNT_OF(slots)] = {EACH_SLOT(NAME_THUNK)};

static bool leads_to(void *implementation, const struct hook *hook) {
    for (size_t i = 0; i < slot_count; i++)
        if (THUNKS[i] == implementation && slots[i].hook == hook)
            return true;
    return false;
}

static bool patch_method(Class class, const struct hook *hook) {
    SEL selector = sel_registerName(hook->selector);
    Method method = class_getInstanceMethod(class, selector);
    if (!method)
        return hook->flags & HOOK_IF_PRESENT;
    void *original = method_getImplementation(method);
    if (leads_to(original, hook))
        return true; /* inherited from a class that is hooked already */
    if (slot_count == COUNT_OF(slots))
        return false;

    slots[slot_count] = (struct slot){hook, original};
    IMP thunk = THUNKS[slot_count++];
    atomic_thread_fence(memory_order_release);
    /* Setting an inherited method would change the superclass, and with it every sibling. */
    if (!class_addMethod(class, selector, thunk, method_getTypeEncoding(method)))
        method_setImplementation(method, thunk);
    return true;
}

static bool patch_methods(Class class, const struct hook *hooks) {
    const char *missed = NULL;
    for (const struct hook *hook = hooks; hook->selector; hook++)
        if (!patch_method(class, hook))
            missed = hook->selector;
    if (missed)
        LOG(LOG_WARN, "lookup",
            "cannot hook -[%s %s], so what goes through this class is not governed. It may be a "
            "wrapper that forwards messages",
            class_getName(class), missed);
    return !missed;
}

static const struct patched *find(Class class, const struct hook *hooks) {
    for (size_t i = 0, count = patched_count; i < count; i++)
        if (patched[i].class == class && patched[i].hooks == hooks)
            return &patched[i];
    return NULL;
}

bool patch_class_of(id object, const struct hook *hooks) {
    Class class = object_getClass(object);
    const struct patched *entry = find(class, hooks);
    if (entry)
        return entry->is_complete;
    lock_take(LOCK_METAL_CLASSES);
    if (!find(class, hooks) && patched_count < COUNT_OF(patched)) {
        patched[patched_count] = (struct patched){class, hooks, patch_methods(class, hooks)};
        patched_count++;
    }
    lock_release(LOCK_METAL_CLASSES);
    entry = find(class, hooks);
    if (!entry)
        LOG_ONCE(LOG_WARN, "lookup", "too many Metal classes: some objects are not governed");
    return entry && entry->is_complete;
}
