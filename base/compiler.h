/* What the compiler cannot know about the hot paths. */
#pragma once

/* An entry to one. All that it calls becomes part of it, down to what is COLD or NOINLINE. */
#define HOT __attribute__((flatten))

/* Seldom called, and kept out of the way of its callers. */
#define COLD __attribute__((cold, noinline))

/* Often called, but long, or slow whatever is done. */
#define NOINLINE __attribute__((noinline))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
