/* Anonymous memory from the kernel. Lengths are whole pages. A failure returns no extent. Nothing
 * here changes errno. */
#pragma once

#include "policy/extents.h"

uint64_t pages_size(void);
/* The whole pages among these bytes. */
struct extent pages_within(uint64_t start, uint64_t length);

struct extent pages_map(uint64_t length);

/* Keeps the contents. It fails, and leaves `old` as it was, if that is not one mapping. */
struct extent pages_grow(struct extent old, uint64_t length);
/* For those that are not. Copies `from` into fresh pages and releases it, a piece at a time, so
 * that no more is resident than before. */
void pages_move(struct extent from, uint64_t to);

/* Undoes what would crash their next holder: protection, and advice on what a fork leaves out. */
void pages_reset(struct extent extent);
bool pages_any_locked(struct extent extent);

/* False if the aligned `word` differs from `value`, or cannot be read. It never faults. */
bool pages_may_hold(const void *word, uint32_t value);

/* Lets the kernel take them back whenever it is short of memory, until they are next written. */
void pages_offer(struct extent extent);
/* Has it take now those that were offered and not written since. It changes no other contents. */
void pages_drop_offered(struct extent extent);
/* They stay mapped, and read as zero. False if they could not be dropped. */
bool pages_drop(struct extent extent);
/* The same, and they lose all advice too. */
bool pages_renew(struct extent extent);
void pages_release(struct extent extent);
/* The same for a part of a longer run. */
void pages_cut_off(struct extent extent);
