/* For programs of one thread: a device whose resident limit, 8 MiB, has room for two blocks. */
#pragma once

#include "tests/stress/programs/block.h"

#define SCENE_BLOCK_BYTES (4 * MIB)

struct scene {
    struct kernels kernels;
    struct lane lane;
    struct block blocks[6];
};

/* With a second context, so that a drain has two to visit. */
void scene_open(struct scene *scene);
/* Checks every word, frees what is left, and waits until vramgov has given everything back. */
void scene_close(struct scene *scene);

/* Each leaves work queued. The first takes the first empty slot. */
struct block *scene_add_block(struct scene *scene);
void scene_use(struct scene *scene, struct block *block);
void scene_free(struct scene *scene, struct block *block, bool is_async);

/* Both go on until it has happened. */
void scene_spill(struct scene *scene, const struct block *block);
void scene_restore(struct scene *scene, struct block *block);
