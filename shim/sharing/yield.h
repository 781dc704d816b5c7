/* VRAMGOV_KEEP_FREE: an idle process gives memory back when a neighbour asks, or the card runs
 * short. For the worker. */
#pragma once

#include "policy/message.h"
#include "shim/backend.h"

bool yield_is_on(void);

/* Gives one batch at most, and returns the answer. */
enum word yield_to_neighbour(const struct message *request);

/* Watches the mark. Returns when to call again, or NEVER. */
uint64_t yield_tend(struct news news);
