/* `vramgov top`. */
#include "cli/top/top.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/os.h"

enum {
    FLAG_INTERVAL,
    FLAG_STATE_DIR,
};

static bool has_screen(void) {
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

static enum status print_tables(const char *state_dir, uint64_t interval_ns) {
    for (;; putchar('\n')) {
        enum status status = status_show(state_dir, NULL, 0, false);
        if (status != STATUS_OK || interval_ns == NEVER || fflush(stdout) != 0)
            return status;
        os_sleep(interval_ns);
    }
}

static void move(struct scroll *scroll, enum event event) {
    int steps[] = {[EVENT_UP] = -1,
                   [EVENT_DOWN] = 1,
                   [EVENT_PAGE_UP] = -scroll->page,
                   [EVENT_PAGE_DOWN] = scroll->page,
                   [EVENT_HOME] = -scroll->offset,
                   [EVENT_END] = INT_MAX - scroll->offset};
    scroll->offset += steps[event];
}

/* False if it is time to quit. */
static bool show_until(uint64_t deadline_ns, const struct snapshot *snapshot,
                       const struct history *history, struct scroll *scroll) {
    do {
        screen_draw(snapshot, history, scroll);
        enum event event = fflush(stdout) == 0 ? terminal_await(deadline_ns) : EVENT_QUIT;
        if (event == EVENT_QUIT)
            return false;
        move(scroll, event);
    } while (os_now_ns() < deadline_ns);
    return true;
}

/* If the folder becomes unusable later, the screen says so and top goes on, since that may pass. */
static enum status watch(const char *state_dir, uint64_t interval_ns) {
    struct snapshot snapshot;
    if (!snapshot_take(&snapshot, state_dir, SNAPSHOT_QUIET))
        return print_error("%s", snapshot.problem);
    struct history history = {0};
    struct scroll scroll = {0};
    terminal_enter();
    uint64_t next_ns;
    do {
        next_ns = add_sat(os_now_ns(), interval_ns);
        snapshot_free(&snapshot);
        snapshot_take(&snapshot, state_dir, SNAPSHOT_REFRESH | SNAPSHOT_QUIET);
        history_record(&history, &snapshot);
    } while (show_until(next_ns, &snapshot, &history, &scroll));
    terminal_restore();
    snapshot_free(&snapshot);
    free(history.series);
    return STATUS_OK;
}

static enum status top_main(struct options *options) {
    const char *state_dir = options->flags[FLAG_STATE_DIR];
    uint64_t interval_ns = options_interval(options, FLAG_INTERVAL, has_screen() ? SECOND : NEVER);
    display_start();
    return has_screen() ? watch(state_dir, interval_ns) : print_tables(state_dir, interval_ns);
}

const struct command TOP_COMMAND = {
    "top",
    top_main,
    .summary = "The same, live, with bars and history",
    .synopsis = "[FLAG]...",
    .description =
        "Shows what status does, live, with the largest process first. Each row has a bar of its "
        "live, cached and spilled memory, and the recent history of live plus cached. q quits. The "
        "arrow keys, j, k and the page keys scroll.\n\n"
        "Without a terminal it prints the table of status: once, or at each --interval.",
    .flags = {{"interval", "TIME", "How often to look [1s]"}, STATE_DIR_FLAG},
};
