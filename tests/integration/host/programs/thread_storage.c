/* When it is opened with dlopen, glibc gets each thread's copy of this from malloc. */
static _Thread_local char storage[1 << 20];

void *touch_storage(void *unused) {
    (void)unused;
    storage[0] = storage[sizeof storage - 1] = 1;
    return storage;
}
