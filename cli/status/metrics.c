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

/* False, with nothing written, if the row has no metric. */
static bool write_heading(FILE *stream, const struct statistic *row) {
    if (row->metric)
        fprintf(stream, "# HELP vramgov_%s %s\n# TYPE vramgov_%s %s\n", row->metric, row->help,
                row->metric, strstr(row->metric, "_total") ? "counter" : "gauge");
    return row->metric != NULL;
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

/* An UNKNOWN value has no sample. */
static void write_sample(FILE *stream, const struct statistic *row, struct subject subject) {
    const struct report *report = subject.process.report;
    uint64_t value = *(const uint64_t *)statistic_value(row, &subject);
    if (value == UNKNOWN)
        return;
    fprintf(stream, "vramgov_%s", row->metric);
    if (report) {
        write_label(stream, "{name", report->name);
        fprintf(stream, ",pid=\"%" PRIu64 "\",id=\"%s\"", subject.process.pid,
                subject.process.id.digits);
    } else {
        write_label(stream, "{uuid", subject.card.uuid);
    }
    if (subject.device) {
        write_label(stream, ",device", subject.device->name);
        write_label(stream, ",uuid", subject.card.uuid);
    }
    if (report && row->format == AS_INFO) {
        write_label(stream, ",backend", report->backend);
        write_label(stream, ",adapter", report->adapter);
        write_label(stream, ",mode", report->mode);
        write_label(stream, ",version", report->version);
    }
    fputs("} ", stream);
    statistic_write_number(stream, value, row->format);
    fputc('\n', stream);
}

void prometheus_write(FILE *stream, const struct snapshot *snapshot) {
    const struct process *processes = snapshot->processes;
    struct cards cards = cards_of(snapshot);
    write_heading(stream,
                  &(struct statistic){.metric = "processes", .help = "Governed processes."});
    fprintf(stream, "vramgov_processes %zu\n", snapshot->count);
    for (const struct statistic *row = PROCESS_TABLE; !row->is_last; row++)
        if (write_heading(stream, row))
            for (size_t i = 0; i < snapshot->count; i++)
                write_sample(stream, row, subject_of_process(snapshot, &processes[i]));
    for (const struct statistic *row = DEVICE_TABLE; !row->is_last; row++)
        if (write_heading(stream, row))
            for (size_t i = 0; i < snapshot->count; i++)
                for (size_t j = 0; j < processes[i].report->device_count; j++)
                    write_sample(
                        stream, row,
                        subject_of_device(cards, &processes[i], &processes[i].report->devices[j]));
    for (const struct statistic *row = CARD_TABLE; !row->is_last; row++)
        if (write_heading(stream, row))
            for (size_t i = 0; i < cards.count; i++)
                write_sample(stream, row, (struct subject){.card = cards.items[i]});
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
