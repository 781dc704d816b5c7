/* Hints to the compiler about hot paths. */
#pragma once

/* The entry to a hot path. All that it calls is inlined, except what is COLD or NOINLINE. */
#define HOT __attribute__((flatten))

/* Seldom called, so placed away from hot code. */
#define COLD __attribute__((cold, noinline))

/* Often called, but too long or too slow to gain from inlining. */
#define NOINLINE __attribute__((noinline))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
