/* The devices, numbered in the order in which the program is given them. */
#pragma once

#include "policy/ranges.h"
#include "shim/metal/api.h"

struct device {
    id object;
    int account;
    uint64_t working_set_bytes; /* what it first reported, cut to the limit */
    struct ranges viewed;       /* belongs to views.c */
};

/* Enters a device that is new. NULL if there are too many. */
struct device *devices_find(id object);

uint64_t devices_smallest_working_set(void);
