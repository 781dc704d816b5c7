#include <inttypes.h>
#include <string.h>

#include "base/version.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/findings.h"
#include "cli/view/figures.h"

static void check_spill(const struct device_report *device) {
    if (strcmp(device->name, "host") == 0)
        return;
    if (strcmp(device->spill, "failed") == 0)
        finding(PROBLEM,
                "device %s: spill is off, because %s. Nothing spills there, so use VRAMGOV_LIMIT "
                "instead",
                device->name, device->spill_note);
    else if (strcmp(device->spill, "on") == 0)
        finding(OK, "device %s: the spill probe has passed, and spill is on", device->name);
    else if (strcmp(device->spill, "untried") == 0)
        finding(OK, "device %s: the spill probe runs at the first large allocation", device->name);
    else
        finding(OK, "device %s: no setting asks for spill", device->name);
}

/* What is cached and in sight, if that is more than the ceiling, or else 0. */
static uint64_t cached_over_ceiling(const struct report *report) {
    uint64_t bytes = figures_of_process(report).visible_cached;
    return bytes != UNKNOWN && bytes > report->cache_limit_bytes ? bytes : 0;
}

static bool ceiling_holds(const struct report *report) {
    return report->hidden_cache[0] == '\0' && cached_over_ceiling(report) == 0 &&
           strcmp(report->mode, "observe") != 0;
}

static void check_caches(const struct report *report) {
    bool has_adapter = report->adapter[0] != '\0' && strcmp(report->adapter, "none") != 0;
    bool is_on_host = strcmp(report->backend, "host") == 0 || strcmp(report->backend, "MLX") == 0;
    if (has_adapter)
        finding(OK, "its adapter is %s", report->adapter);
    if (report->hidden_cache[0] != '\0')
        finding(WARNING,
                "the ceiling does not hold for a cache that is out of sight, and counts as live: "
                "%s. Bound it with that framework's own options, or with %s",
                report->hidden_cache, is_on_host ? "a cgroup" : "VRAMGOV_LIMIT");
    if (cached_over_ceiling(report) > 0)
        finding(WARNING,
                "the ceiling of %s is not holding: %s is cached. If that stays so while the "
                "process is idle, the framework cannot release it: a live graph or tensor pins it, "
                "or GPU work is still running",
                units_size(report->cache_limit_bytes).text,
                units_size(cached_over_ceiling(report)).text);
    if (ceiling_holds(report) && !has_adapter && !is_on_host)
        finding(OK, "it uses no adapter. If it has a cache that it empties when refused, start it "
                    "with VRAMGOV_ADAPTERS=retry");
}

/* A report does not say which of its warnings are errors. */
static enum verdict weigh(const char *warning) {
    return strstr(warning, "\" is not valid") || strstr(warning, "\" is not a setting") ? PROBLEM
                                                                                        : WARNING;
}

void check_report(const struct process *process) {
    const struct report *report = process->report;
    bool is_as_set = ceiling_holds(report) && report->warning_count == 0;
    finding(is_as_set ? OK : WARNING, "%s (%" PRIu64 ") is governed, with the %s back end%s: %s",
            report->name, process->pid, report->backend,
            is_as_set ? "" : ", but not all of this holds", report->settings);
    if (process->response == RESPONSE_MISSING)
        finding(WARNING, "it does not respond, so this is its last report. See whether it is "
                         "stopped, or waiting for the GPU");
    if (strcmp(report->version, VRAMGOV_VERSION) != 0)
        finding(WARNING, "it runs vramgov %s, and this is " VRAMGOV_VERSION ". Restart it to match",
                report->version);
    if (strcmp(report->mode, "observe") == 0)
        finding(WARNING, "it only observes. To govern it, restart it without VRAMGOV_MODE");
    check_caches(report);
    for (size_t i = 0; i < report->warning_count; i++)
        finding(weigh(report->warnings[i]), "%s", report->warnings[i]);
    for (size_t i = 0; i < report->device_count; i++)
        check_spill(&report->devices[i]);
}
