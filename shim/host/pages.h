/* Anonymous memory from the kernel, laid out for transparent huge pages. Lengths are whole pages.
 * A failure returns no extent. Nothing here changes errno. */
#pragma once

#include "policy/extents.h"

uint64_t pages_size(void);

/* Starts on a huge page, and asks for those, if it can hold one. */
struct extent pages_map(uint64_t length);
/* Does neither: for little memory, or memory of which little may be written. */
struct extent pages_map_plain(uint64_t length);

/* Keeps the contents, and the place within a huge page. A failure leaves `old` as it was. */
struct extent pages_grow(struct extent old, uint64_t length);

/* Undoes what would crash their next holder: protection, and advice on what a fork leaves out. */
void pages_reset(struct extent extent);

/* False if the aligned `word` differs from `value`, or cannot be read. It never faults. */
bool pages_may_hold(const void *word, uint32_t value);

bool pages_any_locked(struct extent extent);
bool pages_is_resident(uint64_t address);
void pages_release(struct extent extent);
