/* What tinygrad's Metal module binds when it is imported, beyond Metal itself. */
#include <stdlib.h>

#include "tests/sim/metal/message.h"

uintptr_t objc_msgSend(id self, SEL selector, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
    return self ? message_send(self, selector, (uintptr_t[4]){a, b, c, d}) : 0;
}

/* Only compiling a kernel would call these. */

void dispatch_data_create(void) {
    abort();
}

void MTLCodeGenServiceCreate(void) {
    abort();
}
