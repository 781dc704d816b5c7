/* The parts of `doctor`. */
#pragma once

#include "cli/client/client.h"
#include "cli/run/run.h"

/* The checks, which print findings. */

/* The installation, the settings, the state folder, the program if one is given, and the GPUs. */
void check_setup(const struct options *options, const struct snapshot *snapshot, bool for_host,
                 uint64_t timeout_ns);
/* Any process, governed or not. */
void check_process(int pid, const struct snapshot *snapshot);
/* What a governed process says of itself. */
void check_report(const struct process *process);

/* findings.c: one escaped line on stdout each. A warning or a problem must say what to do. */

enum severity {
    OK,
    WARNING,
    PROBLEM,
    SEVERITY_COUNT,
};

extern size_t finding_counts[SEVERITY_COUNT];

__attribute__((format(printf, 2, 3))) void finding(enum severity severity, const char *format, ...);
settings_complaint_fn finding_of_setting;

/* probe.c: tries the library and the driver in a child process, since either may crash or hang. */

#define PROBE_TIMEOUT_NS (60 * SECOND)

/* The child, `vramgov __probe LIBRARY [DEVICE]`, prints lines that start with these. */
#define PROBE_LOADED "loaded"
#define PROBE_NO_GPU "no-gpu "       /* why */
#define PROBE_DRIVER_FAILS "broken " /* what failed */
#define PROBE_COUNT "count "         /* of devices */
#define PROBE_CARD "card "           /* its index, UUID and bytes */
#define PROBE_NAME "name "
#define PROBE_DEVICE_FAILS "unusable " /* what failed */

enum {
    PROBE_NO_DEVICE = -1, /* only load the library */
};

struct probe {
    struct strings lines; /* all of the child's output, including the library's log in JSON */
    const char *failure;  /* such as "crashed (Aborted)", or NULL if the child exited with 0 */
};

struct probe probe_run(const char *library, int device, uint64_t timeout_ns);
