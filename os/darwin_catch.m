/* try { ... } catch (...) for C. Objective-C's catch-all takes C++ exceptions too, and needs only
 * libobjc, which the dylib links anyway. */
#include "os/os.h"

bool os_call_catching(void *library, void (*function)(void *), void *argument) {
    (void)library;
    @try {
        function(argument);
        return true;
    } @catch (...) {
        return false;
    }
}
