#include "cli/shared_flags.h"

#include <stdlib.h>

#include "cli/complain.h"

#define SHORTEST_NS (50 * MILLISECOND)
#define EXPECTED "is not valid: expected a duration of at least 50ms, such as 500ms, 15s or 2m"

uint64_t shared_flags_interval(const char *command, const char *text, uint64_t fallback_ns) {
    uint64_t ns = fallback_ns;
    if (text && (!units_parse_duration(text, &ns) || ns < SHORTEST_NS || ns == NEVER))
        exit(complain_of_usage(command, "--interval \"%s\" " EXPECTED, text));
    return ns;
}

uint64_t shared_flags_timeout(const char *command, const char *text, uint64_t fallback_ns) {
    uint64_t ns = fallback_ns;
    if (text && (!units_parse_duration(text, &ns) || ns < SHORTEST_NS))
        exit(complain_of_usage(command, "--timeout \"%s\" " EXPECTED ", or off", text));
    return ns;
}
