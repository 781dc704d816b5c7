/* Prints the outcome of lookups that vramgov must not change. */
#include "tests/support/programs/report.h"

int main(void) {
    REPORT("program, RTLD_NEXT", RTLD_NEXT, "puts");
    REPORT("program, RTLD_DEFAULT", RTLD_DEFAULT, "puts");
    REPORT("missing", RTLD_DEFAULT, "no_such_symbol");

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    dlerror();
    if (!driver) {
        REPORT("no driver, RTLD_DEFAULT", RTLD_DEFAULT, "cuMemAlloc_v2");
        REPORT("no driver, RTLD_NEXT", RTLD_NEXT, "cuMemAlloc_v2");
        REPORT("no driver, the program's handle", dlopen(NULL, RTLD_NOW), "cuMemAlloc_v2");
    } else {
        REPORT("driver, not hooked", driver, "cuInit");
        REPORT("driver, missing variant", driver, "cuMemFree_v9");
    }

    /* Loaded privately, as Python loads its extensions. */
    void *plugin = dlopen("libplugin.so", RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    REPORT("a name that only looks like the driver's", plugin, "cudnnCreate");
    REPORT("another library's function of a hooked name", plugin, "cuMemFree_v2");
    REPORT("a hooked name that a library lacks", plugin, "cuMemAlloc_v2");
    ((void (*)(void))dlsym(plugin, "report_from_plugin"))();

    CHECK(!dlsym(plugin, "cuMemAlloc_v2"));
    const char *message = dlerror();
    printf("the message ends: %s\n", strrchr(message, '/'));
    return 0;
}
