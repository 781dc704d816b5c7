// A C++ plug-in. When a C program opens it privately, the C++ runtime is not in the global scope.
#include <stddef.h>
#include <stdint.h>

#include <new>
#include <vector>

static int handler_calls;

static void give_up() {
    handler_calls++;
    std::set_new_handler(nullptr);
}

// Returns where the vector was.
extern "C" uintptr_t use_a_vector(size_t size) {
    std::vector<char> bytes(size, 1);
    return uintptr_t(bytes.data());
}

extern "C" bool fails_properly() {
    constexpr size_t impossible = size_t(1) << 60;
    if (operator new(impossible, std::nothrow))
        return false;
    std::set_new_handler(give_up);
    try {
        operator delete(operator new(impossible));
    } catch (const std::bad_alloc &) {
        return handler_calls == 1;
    }
    return false;
}
