#include "tests/support/programs/report.h"

/* dependency.c has one too. */
void defined_twice(void) {
}

void report_from_plugin(void) {
    REPORT("plugin, RTLD_NEXT", RTLD_NEXT, "defined_twice");
    REPORT("plugin, RTLD_DEFAULT", RTLD_DEFAULT, "cudnnCreate");
    REPORT("plugin, RTLD_NEXT of a hooked name", RTLD_NEXT, "cuMemFree_v2");
}
