/* NSObject and NSArray, which GCC's runtime lacks. Nothing is autoreleased: it leaks instead. */
#include <objc/thr.h>
#include <stdlib.h>

#include "tests/sim/metal/sim.h"

Class OBJECT;
static Class ARRAY;

struct array {
    struct object base;
    id items[2];
};

void object_add_methods(Class class, const struct method *methods) {
    for (; methods && methods->selector; methods++)
        class_addMethod(class, sel_registerName(methods->selector), methods->implementation, "@@:");
}

Class object_define(const char *name, Class superclass, const struct method *methods) {
    Class class = objc_allocateClassPair(superclass, name, 0);
    objc_registerClassPair(class);
    object_add_methods(class, methods);
    return class;
}

void *object_new(Class class, size_t size) {
    struct object *object = calloc(1, size);
    if (!object)
        abort();
    /* Installs the class's dispatch table. Until then, GCC's method_setImplementation writes to one
     * that all classes share. */
    class_getMethodImplementation(class, sel_registerName("retain"));
    *object = (struct object){class, 1};
    books.objects++;
    return object;
}

static void *retain(struct object *self) {
    self->references++;
    return self;
}

static void release(struct object *self) {
    if (--self->references == 0)
        SEND_0(self, "dealloc");
}

static uintptr_t retain_count(struct object *self) {
    return self->references;
}

static void deallocate(struct object *self) {
    *(volatile Class *)&self->isa = Nil; /* a later message crashes */
    books.objects--;
    free(self);
}

static uintptr_t count(struct array *self) {
    return sizeof self->items / sizeof(id);
}

static id object_at_index(struct array *self, SEL selector, uintptr_t index) {
    return self->items[index];
}

id object_array(id first, id second) {
    struct array *array = object_new(ARRAY, sizeof *array);
    array->items[0] = first;
    array->items[1] = second;
    return (id)array;
}

void object_define_classes(void) {
    objc_thread_add(); /* or the runtime frees a dispatch table while another thread reads it */
    OBJECT = object_define("SimObject", Nil,
                           (struct method[]){{"retain", retain},
                                             {"release", release},
                                             {"retainCount", retain_count},
                                             {"dealloc", deallocate},
                                             {NULL}});
    ARRAY = object_define(
        "SimArray", OBJECT,
        (struct method[]){{"count", count}, {"objectAtIndex:", object_at_index}, {NULL}});
}

EXPORT void *objc_autoreleasePoolPush(void) {
    return &OBJECT;
}

EXPORT void objc_autoreleasePoolPop(void *pool) {
    if (pool != &OBJECT)
        abort();
}
