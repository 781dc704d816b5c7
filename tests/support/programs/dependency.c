/* Reachable only through plugin.c, which depends on it. */

void defined_twice(void) {
}

void cudnnCreate(void) {
}

void cuMemFree_v2(void) {
}
