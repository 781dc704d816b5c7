/* Sends a message with integer or pointer arguments, on GCC's runtime or Apple's. */
#pragma once

#include <objc/runtime.h>
#include <stdint.h>

#define SEND(object, name, ...)                                                                    \
    message_send((id)(object), sel_registerName(name), (const uintptr_t[4]){__VA_ARGS__})
#define SEND_0(object, name) SEND(object, name, 0)

static inline uintptr_t message_send_as(Class class, id object, SEL selector,
                                        const uintptr_t words[4]) {
    uintptr_t (*method)(id, SEL, uintptr_t, uintptr_t, uintptr_t, uintptr_t) =
        (void *)class_getMethodImplementation(class, selector);
    /* volatile: no tail call, so that the method sees who is calling. */
    volatile uintptr_t result = method(object, selector, words[0], words[1], words[2], words[3]);
    return result;
}

static inline uintptr_t message_send(id object, SEL selector, const uintptr_t words[4]) {
    return message_send_as(object_getClass(object), object, selector, words);
}
