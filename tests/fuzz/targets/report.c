/* The input is up to three report files, with a form feed between them. One that is read survives
 * being written again, and status, top and metrics print it in valid form. */
#include "cli/top/top.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/judges.h"

enum {
    MAX_REPORTS = 3,
    TALLEST_SCREEN = 40,
    WIDEST_SCREEN = 200,
};

static struct process processes[MAX_REPORTS];
static struct snapshot snapshot = {.processes = processes, .now_ms = 1000000};
static int screen_width, screen_height;

/* The linker sends these calls here, so that there is neither a folder nor a terminal. */

bool __wrap_snapshot_take(struct snapshot *taken, const char *state_dir, unsigned flags) {
    (void)state_dir, (void)flags;
    *taken = snapshot;
    return true;
}

void __wrap_snapshot_free(struct snapshot *taken) {
    (void)taken;
}

bool __wrap_display_terminal_size(int *width, int *height) {
    *width = screen_width;
    *height = screen_height;
    return true;
}

void fuzz_start(void) {
    setenv("LC_ALL", "C.UTF-8", true);
    display_start();
    CHECK(display_has_unicode());
}

static void check_round_trip(const struct report *report) {
    static char first[REPORT_CAPACITY], second[REPORT_CAPACITY];
    static struct report again;
    size_t length = report_format(report, first);
    CHECK(is_plain_text(first));
    CHECK(report_parse((struct span){first, length}, &again) == REPORT_READ);
    CHECK(strcmp(again.name, report->name) == 0 && again.pid == report->pid);
    CHECK(again.device_count == report->device_count &&
          again.warning_count == report->warning_count);
    CHECK(report_format(&again, second) == length && strcmp(first, second) == 0);
}

static void add_process(struct span text) {
    static struct report reports[MAX_REPORTS];
    struct report *report = &reports[snapshot.count];
    if (report_parse(text, report) != REPORT_READ) {
        snapshot.unreadable_count++;
        return;
    }
    check_round_trip(report);
    struct process process = {{"0123456789abcdef"},
                              report->pid,
                              report->pid % 2,
                              (enum response)(report->pid % 3),
                              report};
    process.id.digits[0] = (char)('0' + snapshot.count);
    processes[snapshot.count++] = process;
}

static void print_status(void) {
    CHECK(status_show(NULL, NULL, 0, false) == STATUS_OK);
}

static void print_json(void) {
    CHECK(status_show(NULL, NULL, 0, true) == STATUS_OK);
}

static void print_metrics(void) {
    prometheus_write(stdout, &snapshot);
}

static void print_screen(void) {
    struct history history = {0};
    history_record(&history, &snapshot);
    screen_draw(&snapshot, &history, &(struct scroll){screen_width % 4});
    free(history.series);
}

/* It has only top's own sequences, and no line is off the screen or wider than it. */
static bool is_a_screen(const char *text) {
    char *lines = calloc(strlen(text) + 1, 1), *end = lines;
    for (; *text != '\0'; text++) {
        if (*text != '\033') {
            *end++ = *text;
            continue;
        }
        CHECK(text[1] == '[');
        long row = strtol(text += 2, NULL, 10);
        text += strspn(text, "0123456789;");
        CHECK(*text == 'm' || *text == 'K' || (*text == 'H' && row <= screen_height));
        end = stpcpy(end, *text == 'H' ? "\n" : "");
    }
    bool is_valid = is_safe_on_a_terminal(lines);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        is_valid &= display_width(line) <= screen_width;
    free(lines);
    return is_valid;
}

static void check_output(void (*print)(void), bool (*is_valid)(const char *)) {
    FILE *real = stdout;
    char *text;
    size_t length;
    stdout = open_memstream(&text, &length);
    print();
    fclose(stdout);
    stdout = real;
    CHECK(length > 0 && strlen(text) == length && is_valid(text));
    free(text);
}

/* A label has no escape for a control character, and so shows it as these would look. */
static bool may_have_labels_alike(void) {
    for (const struct process *each = processes; each < processes + snapshot.count; each++)
        for (size_t i = 0; i < each->report->device_count; i++)
            if (strstr(each->report->devices[i].name, "\\x") ||
                strstr(each->report->devices[i].uuid, "\\x"))
                return true;
    return false;
}

void fuzz_one(struct span input) {
    screen_width = 1 + (int)(input.length % WIDEST_SCREEN);
    screen_height = 1 + (int)(input.length * 7 % TALLEST_SCREEN);
    snapshot.count = snapshot.unreadable_count = 0;
    while (input.length > 0 && snapshot.count < MAX_REPORTS)
        add_process(text_cut(&input, '\f'));
    if (snapshot.count == 0)
        return;
    check_output(print_status, is_safe_on_a_terminal);
    check_output(print_json, is_json);
    check_output(print_metrics, may_have_labels_alike() ? is_plain_text : is_prometheus);
    check_output(print_screen, is_a_screen);
}
