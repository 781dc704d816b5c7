/* Blocks that were given used pages and have not been seen written. Such pages are resident for
 * nothing if the block stays sparse, where glibc might have given it fresh ones.
 *
 * A few such bytes are tolerated. Beyond them a loan is made recallable: its pages are offered to
 * the kernel first, so that those which stay unwritten can be dropped while the block lives. That
 * takes time, so the tolerance rises where it keeps proving needless. Nothing here takes a lock. */
#pragma once

#include "policy/extents.h"

/* Before the block is handed out. */
void loans_make(struct extent block);
/* For calloc. Zeros would keep every page from a recall, so the pages may be dropped instead. */
void loans_make_zeroed(struct extent block);

/* The program has asked for huge pages, as NumPy does for each large array. That advice stays with
 * cached pages, where one write would keep 2 MiB. So from now on, a loan beyond the tolerance gets
 * new pages. */
void loans_note_huge_pages(void);

/* For any block that is freed or resized. */
void loans_end(struct extent block);

uint64_t loans_recallable_bytes(void);
/* Drops the unwritten pages of recallable loans. */
void loans_recall(void);
bool loans_are_being_recalled(void);

/* Lowers the tolerance to where it began. */
void loans_restart(void);
void loans_after_fork_in_child(void);
