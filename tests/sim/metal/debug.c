/* With MTL_DEBUG_LAYER set, the program sees a wrapper around every object that a device gives it.
 * With METALSIM_FORWARDING, the wrappers have no such methods, and forward instead. */
#include <objc/message.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/metal/sim.h"

struct wrapper {
    struct object base;
    id inner;
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A set keeps the wrappers of its members, so only results need translating. */
static uintptr_t pass_on(struct wrapper *self, SEL selector, uintptr_t a, uintptr_t b, uintptr_t c,
                         uintptr_t d) {
    const char *name = sel_getName(selector);
    uintptr_t result = message_send(self->inner, selector, (uintptr_t[4]){a, b, c, d});
    bool is_object = starts_with(name, "new") || starts_with(name, "commandBuffer");
    return is_object ? (uintptr_t)debug_wrap((id)result) : result;
}

static IMP forward(id receiver, SEL selector) {
    return (void *)pass_on;
}

static void deallocate(struct wrapper *self, SEL selector) {
    SEND_0(self->inner, "release");
    message_send_as(OBJECT, (id)self, selector, (uintptr_t[4]){0});
}

static void copy_methods(Class to, Class from) {
    for (; from != OBJECT; from = class_getSuperclass(from)) {
        Method *methods = class_copyMethodList(from, NULL);
        for (Method *method = methods; method && *method; method++)
            class_addMethod(to, method_getName(*method), (void *)pass_on, "@@:");
        free(methods);
    }
}

static Class wrapper_class(Class inner) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char name[64];
    snprintf(name, sizeof name, "Debug%s", class_getName(inner));
    pthread_mutex_lock(&lock);
    Class class = objc_lookUpClass(name);
    if (!class) {
        class = object_define(name, OBJECT, (struct method[]){{"dealloc", deallocate}, {NULL}});
        if (getenv("METALSIM_FORWARDING"))
            __objc_msg_forward2 = forward;
        else
            copy_methods(class, inner);
    }
    pthread_mutex_unlock(&lock);
    return class;
}

id debug_wrap(id object) {
    if (!object || !(getenv("MTL_DEBUG_LAYER") || getenv("METALSIM_FORWARDING")))
        return object;
    struct wrapper *wrapper = object_new(wrapper_class(object_getClass(object)), sizeof *wrapper);
    wrapper->inner = object;
    return (id)wrapper;
}
