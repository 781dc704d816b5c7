/* `vramgov metrics`, in Prometheus's text format. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/status/status.h"
#include "os/os.h"

struct process_samples {
    uint64_t info, responding, idle_ms, cache_limit, released, spill, restore, yielded;
};

struct device_samples {
    uint64_t live, cached, spilled, peak, limit, resident_limit, refusals;
};

/* Its name tells its type and its scale, as Prometheus has it. */
struct family {
    const char *name;
    size_t offset;
    const char *help;
};

#define PROCESS(member) offsetof(struct process_samples, member)
#define DEVICE(member) offsetof(struct device_samples, member)
#define CARD(member) offsetof(struct card_use, member)

static const struct family COUNT_FAMILY = {"processes", 0, "Governed processes."};

static const struct family PROCESS_FAMILIES[] = {
    {"process_info", PROCESS(info), "Always 1. The labels say how the process is governed."},
    {"responding", PROCESS(responding), "1 if the process answered; 0 if its figures are old."},
    {"idle_seconds", PROCESS(idle_ms), "Time since the process last worked."},
    {"cache_limit_bytes", PROCESS(cache_limit), "Ceiling on cached memory."},
    {"released_bytes_total", PROCESS(released), "Cached memory that was given back."},
    {"spill_bytes_total", PROCESS(spill), "Live memory that was moved to the host."},
    {"restore_bytes_total", PROCESS(restore), "Spilled memory that was moved back."},
    {"yielded_bytes_total", PROCESS(yielded), "Memory that was given up to share the card."},
};

static const struct family DEVICE_FAMILIES[] = {
    {"live_bytes", DEVICE(live), "Memory that the program holds on the device."},
    {"cached_bytes", DEVICE(cached), "Memory that is freed, but kept for reuse."},
    {"spilled_bytes", DEVICE(spilled), "Memory that the program holds, moved to the host."},
    {"peak_bytes", DEVICE(peak), "The most that the process has held on the device."},
    {"limit_bytes", DEVICE(limit), "The hard limit."},
    {"resident_limit_bytes", DEVICE(resident_limit), "The size above which memory is spilled."},
    {"refusals_total", DEVICE(refusals), "Allocations that were refused."},
};

static const struct family CARD_FAMILIES[] = {
    {"card_capacity_bytes", CARD(capacity), "The card's memory."},
    {"card_unattributed_bytes", CARD(unattributed),
     "Memory in use on the card that is neither live nor cached in a governed process."},
};

static void write_heading(FILE *stream, const struct family *family) {
    fprintf(stream, "# HELP vramgov_%s %s\n# TYPE vramgov_%s %s\n", family->name, family->help,
            family->name, strstr(family->name, "_total") ? "counter" : "gauge");
}

/* The format has only three escapes, so another control character becomes the text \x1b. */
static void write_label(FILE *stream, const char *start, const char *value) {
    fprintf(stream, "%s=\"", start);
    for (size_t length; *value != '\0'; value += length ? length : 1) {
        length = text_printable_length(value);
        if (*value == '\n')
            fputs("\\n", stream);
        else if (length == 0)
            fprintf(stream, "\\\\x%02x", (unsigned char)*value);
        else
            fprintf(stream, "%s%.*s", strchr("\"\\", *value) ? "\\" : "", (int)length, value);
    }
    fputc('"', stream);
}

static uint64_t value_of(const struct family *family, const void *samples) {
    return *(const uint64_t *)((const char *)samples + family->offset);
}

static void start_sample(FILE *stream, const struct family *family, const struct process *process) {
    fprintf(stream, "vramgov_%s", family->name);
    write_label(stream, "{name", process->report->name);
    fprintf(stream, ",pid=\"%" PRIu64 "\",id=\"%s\"", process->pid, process->id.digits);
}

static void end_sample(FILE *stream, const struct family *family, uint64_t value) {
    if (strstr(family->name, "_seconds"))
        fprintf(stream, "} %" PRIu64 ".%03" PRIu64 "\n", value / 1000, value % 1000);
    else
        fprintf(stream, "} %" PRIu64 "\n", value);
}

static void write_process(FILE *stream, const struct family *family,
                          const struct snapshot *snapshot, const struct process *process) {
    const struct report *report = process->report;
    struct process_samples samples = {
        1,
        process->response == RESPONSE_NOT_ASKED ? UNKNOWN : process->response == RESPONSE_GIVEN,
        snapshot_age_ms(snapshot, report->worked_at_ms),
        report->cache_limit_bytes,
        report->released_bytes,
        report->spill_bytes,
        report->restore_bytes,
        report->yielded_bytes,
    };
    if (value_of(family, &samples) == UNKNOWN)
        return;
    start_sample(stream, family, process);
    if (family->offset == PROCESS(info)) {
        write_label(stream, ",backend", report->backend);
        write_label(stream, ",adapter", report->adapter);
        write_label(stream, ",mode", report->mode);
        write_label(stream, ",version", report->version);
    }
    end_sample(stream, family, value_of(family, &samples));
}

static void write_devices(FILE *stream, const struct family *family, struct cards cards,
                          const struct process *process) {
    const struct report *report = process->report;
    for (size_t i = 0; i < report->device_count; i++) {
        const struct device_report *device = &report->devices[i];
        const struct card_use *card = cards_find(cards, device);
        struct amounts amounts = amounts_of_device(report, device);
        struct device_samples samples = {
            amounts.live,       amounts.cached,      amounts.spilled,
            device->peak_bytes, device->limit_bytes, device->resident_limit_bytes,
            device->refusals,
        };
        if (value_of(family, &samples) == UNKNOWN)
            continue;
        start_sample(stream, family, process);
        write_label(stream, ",device", device->name);
        write_label(stream, ",uuid", card ? card->uuid : "");
        end_sample(stream, family, value_of(family, &samples));
    }
}

static void write_card(FILE *stream, const struct family *family, const struct card_use *card) {
    if (value_of(family, card) == UNKNOWN)
        return;
    fprintf(stream, "vramgov_%s", family->name);
    write_label(stream, "{uuid", card->uuid);
    end_sample(stream, family, value_of(family, card));
}

void prometheus_write(FILE *stream, const struct snapshot *snapshot) {
    struct cards cards = cards_of(snapshot);
    write_heading(stream, &COUNT_FAMILY);
    fprintf(stream, "vramgov_%s %zu\n", COUNT_FAMILY.name, snapshot->count);
    for (size_t i = 0; i < COUNT_OF(PROCESS_FAMILIES); i++) {
        write_heading(stream, &PROCESS_FAMILIES[i]);
        for (size_t j = 0; j < snapshot->count; j++)
            write_process(stream, &PROCESS_FAMILIES[i], snapshot, &snapshot->processes[j]);
    }
    for (size_t i = 0; i < COUNT_OF(DEVICE_FAMILIES); i++) {
        write_heading(stream, &DEVICE_FAMILIES[i]);
        for (size_t j = 0; j < snapshot->count; j++)
            write_devices(stream, &DEVICE_FAMILIES[i], cards, &snapshot->processes[j]);
    }
    for (size_t i = 0; i < COUNT_OF(CARD_FAMILIES); i++) {
        write_heading(stream, &CARD_FAMILIES[i]);
        for (size_t j = 0; j < cards.count; j++)
            write_card(stream, &CARD_FAMILIES[i], &cards.items[j]);
    }
    free(cards.items);
}

enum {
    FLAG_OUTPUT,
    FLAG_INTERVAL,
    FLAG_STATE_DIR,
};

/* The next two functions return 0 or an errno value. */

static int fill_and_close(int descriptor, const struct snapshot *snapshot) {
    /* Readable by all, since the collector runs as another user. */
    FILE *stream = fchmod(descriptor, 0644) == 0 ? fdopen(descriptor, "w") : NULL;
    if (!stream) {
        int error = errno;
        close(descriptor);
        return error;
    }
    prometheus_write(stream, snapshot);
    int error = ferror(stream) ? errno : 0;
    return fclose(stream) == 0 ? error : errno;
}

static int replace(const char *path, const struct snapshot *snapshot) {
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.new-XXXXXX", path) >= (int)sizeof draft)
        return ENAMETOOLONG;
    int descriptor = mkstemp(draft);
    if (descriptor < 0)
        return errno;
    int error = fill_and_close(descriptor, snapshot);
    if (error == 0 && rename(draft, path) != 0)
        error = errno;
    if (error != 0)
        unlink(draft);
    return error;
}

static enum status write_file(const char *path, const struct snapshot *snapshot) {
    struct stat info;
    if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return print_error("will not replace %s: it is %s", path,
                           S_ISDIR(info.st_mode)   ? "a folder. Name a file in it"
                           : S_ISLNK(info.st_mode) ? "a link. Name the file itself"
                                                   : "not a regular file");
    sigset_t all, previous; /* a signal must not leave the temporary file behind */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &previous);
    int error = replace(path, snapshot);
    sigprocmask(SIG_SETMASK, &previous, NULL);
    return error == 0 ? STATUS_OK : print_error("cannot write %s: %s", path, strerror(error));
}

static enum status write_once(const char *state_dir, const char *path, unsigned flags) {
    struct snapshot snapshot;
    enum status status = STATUS_OK;
    if (!snapshot_take(&snapshot, state_dir, SNAPSHOT_REFRESH | flags))
        status = flags & SNAPSHOT_QUIET ? print_error("%s", snapshot.problem) : STATUS_FAILED;
    else if (path && strcmp(path, "-") != 0)
        status = write_file(path, &snapshot);
    else
        prometheus_write(stdout, &snapshot);
    snapshot_free(&snapshot);
    return status;
}

static enum status metrics_main(struct options *options) {
    const char *path = options->flags[FLAG_OUTPUT];
    uint64_t interval_ns = options_interval(options, FLAG_INTERVAL, NEVER);
    if (path && path[0] == '\0')
        return usage_error("metrics", "--output needs the name of a file");
    signal(SIGXFSZ, SIG_IGN); /* a write past the size limit then fails with a message */
    for (unsigned flags = 0;; flags = SNAPSHOT_QUIET) {
        uint64_t next_ns = add_sat(os_now_ns(), interval_ns);
        enum status status = write_once(options->flags[FLAG_STATE_DIR], path, flags);
        if (status != STATUS_OK || interval_ns == NEVER || fflush(stdout) != 0)
            return status;
        os_sleep(sub_sat(next_ns, os_now_ns()));
    }
}

const struct command METRICS_COMMAND = {
    "metrics",
    metrics_main,
    .summary = "Write their figures for Prometheus",
    .synopsis = "[FLAG]...",
    .description = "Prints the figures of governed processes in Prometheus's text format. For "
                   "node_exporter's textfile collector:\n"
                   "  vramgov metrics --output TEXTFILE_DIR/vramgov.prom --interval 15s",
    .flags = {{"output", "FILE", "Replace this file atomically, instead of printing"},
              {"interval", "TIME", "Repeat this often, until it is ended or fails"},
              STATE_DIR_FLAG},
};
