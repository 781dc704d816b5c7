/* The arithmetic of PTX instructions. */
#include "tests/sim/driver/ptx.h"

uint64_t ptx_as_type(uint64_t value, struct type type) {
    unsigned unused = (64 - type.bits) % 64;
    value <<= unused;
    return type.kind == TYPE_SIGNED ? (uint64_t)((int64_t)value >> unused) : value >> unused;
}

static uint32_t add_floats(uint32_t a, uint32_t b) {
    union {
        uint32_t bits;
        float number;
    } sum = {a}, addend = {b};
    sum.number += addend.number;
    return sum.bits;
}

static uint64_t add_doubles(uint64_t a, uint64_t b) {
    union {
        uint64_t bits;
        double number;
    } sum = {a}, addend = {b};
    sum.number += addend.number;
    return sum.bits;
}

/* With its fields moved into a float's, a finite half is that float times 2^112. */
static uint32_t scaled_float(uint64_t half) {
    return (uint32_t)((half & 0x8000) << 16 | (half & 0x7fff) << 13);
}

static uint64_t add_halves(uint64_t a, uint64_t b) {
    static const uint32_t INFINITE = 0x7c00;
    uint32_t sum = add_floats(scaled_float(a), scaled_float(b));
    uint32_t nearest_even = ((sum & 0x7fffffff) + 0xfff + (sum >> 13 & 1)) >> 13;
    return (sum >> 16 & 0x8000) | (nearest_even < INFINITE ? nearest_even : INFINITE);
}

static uint64_t add(uint64_t a, uint64_t b, struct type type) {
    if (type.kind == TYPE_HALVES)
        return add_halves(a, b) | add_halves(a >> 16, b >> 16) << 16;
    if (type.kind == TYPE_FLOAT)
        return type.bits == 32 ? add_floats((uint32_t)a, (uint32_t)b) : add_doubles(a, b);
    return a + b;
}

static uint64_t shift_right(uint64_t value, uint32_t count, struct type type) {
    if (type.kind == TYPE_SIGNED)
        return (uint64_t)((int64_t)value >> (count < 64 ? count : 63));
    return count < 64 ? value >> count : 0;
}

static bool compare(enum operation operation, uint64_t a, uint64_t b, struct type type) {
    bool is_less = type.kind == TYPE_SIGNED ? (int64_t)a < (int64_t)b : a < b;
    switch (operation) {
    case OP_IS_EQUAL:
        return a == b;
    case OP_IS_UNEQUAL:
        return a != b;
    case OP_IS_LESS:
        return is_less;
    case OP_IS_AT_MOST:
        return is_less || a == b;
    case OP_IS_GREATER:
        return !is_less && a != b;
    default:
        return !is_less;
    }
}

uint64_t ptx_compute(const struct instruction *instruction, uint64_t a, uint64_t b, uint64_t c) {
    struct type type = instruction->type;
    uint32_t shift = (uint32_t)b;
    a = ptx_as_type(a, type);
    b = ptx_as_type(b, type);
    switch (instruction->operation) {
    case OP_MOVE:
        return a;
    case OP_ADD:
    case OP_ATOMIC_ADD:
        return add(a, b, type);
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY_ADD:
        return a * b + c;
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_SHIFT_LEFT:
        return shift < 64 ? a << shift : 0;
    case OP_SHIFT_RIGHT:
        return shift_right(a, shift, type);
    case OP_EXCHANGE:
        return b;
    case OP_COMPARE_AND_SWAP:
        return a == b ? c : a;
    default:
        return compare(instruction->operation, a, b, type);
    }
}
