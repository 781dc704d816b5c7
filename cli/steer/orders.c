#include "cli/steer/orders.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/heap.h"
#include "cli/post.h"
#include "cli/shared_flags.h"
#include "cli/targets.h"

#define DEFAULT_TIMEOUT_NS (60 * SECOND)
#define GREETING_TIMEOUT_NS (3 * SECOND)

static void print_outcome(const struct exchange *exchange, const char *sentence) {
    const struct process *process = exchange->subject;
    char raw[2 * MESSAGE_LINE_CAPACITY] = "", line[4 * sizeof raw] = "";
    text_append(raw, sizeof raw, "%s (%" PRIu64 "): %s", process->report->name, process->pid,
                sentence);
    text_append_escaped(line, sizeof line, raw, ESCAPES_TERMINAL);
    FILE *stream = exchange->outcome == OUTCOME_DONE ? stdout : stderr;
    fprintf(stream, "%s\n", line);
    fflush(stream);
}

static void tell_outcome(const struct exchange *exchange) {
    static const char *const SENTENCES[] = {
        [OUTCOME_DONE] = "done",
        [OUTCOME_FAILED] = "failed",
        [OUTCOME_GONE] = "the process ended before it answered",
        [OUTCOME_SILENT] = "timed out with no answer. If it has begun, it will go on",
        [OUTCOME_UNFINISHED] = "timed out while still under way. It will go on",
    };
    print_outcome(exchange, exchange->text[0] ? exchange->text : SENTENCES[exchange->outcome]);
}

static void tell_if_absent(const struct exchange *exchange) {
    if (exchange->outcome == OUTCOME_SILENT || exchange->outcome == OUTCOME_UNFINISHED)
        print_outcome(
            exchange,
            "not responding, so nothing was sent. It may be stopped, or waiting for the GPU");
    else if (exchange->outcome == OUTCOME_GONE)
        tell_outcome(exchange);
}

/* One refused setting does not hold back the next, but a process that is absent gets no more. */
static bool ask(const struct survey *survey, struct request request, struct exchange *exchanges,
                size_t count) {
    int error = post_ask(survey->folder.descriptor, request, exchanges, count);
    if (error != 0)
        exit(complain("cannot make a mailbox in %s: %s", survey->path, strerror(error)));
    bool is_all_done = true;
    for (struct exchange *each = exchanges; each < exchanges + count; each++) {
        if (each->outcome == OUTCOME_FAILED && request.word == MESSAGE_REPORT)
            each->outcome = OUTCOME_DONE; /* it is there, though its disk may be full */
        is_all_done &= each->outcome == OUTCOME_DONE;
        if (each->outcome == OUTCOME_DONE ||
            (each->outcome == OUTCOME_FAILED && request.word == MESSAGE_SET))
            each->outcome = OUTCOME_AWAITED;
    }
    return is_all_done;
}

static enum status give_to(const struct survey *survey, struct targets targets,
                           const struct orders *orders, uint64_t timeout_ns) {
    if (targets.count == 0) {
        survey_print_absence(survey);
        return STATUS_OK;
    }
    struct exchange *exchanges = heap_array(targets.count, sizeof *exchanges);
    for (size_t i = 0; i < targets.count; i++)
        exchanges[i] = (struct exchange){targets.processes[i]->id, targets.processes[i]};
    struct request greeting = {MESSAGE_REPORT, "", min_u64(timeout_ns, GREETING_TIMEOUT_NS),
                               tell_if_absent};
    bool is_all_done = ask(survey, greeting, exchanges, targets.count);
    for (size_t i = 0; i < orders->text_count; i++) {
        struct request request = {orders->word, orders->texts[i], timeout_ns, tell_outcome};
        is_all_done &= ask(survey, request, exchanges, targets.count);
    }
    /* So that the next command finds a process by the name that it has just been given. */
    if (orders->word == MESSAGE_SET)
        ask(survey, (struct request){MESSAGE_REPORT, "", greeting.timeout_ns}, exchanges,
            targets.count);
    free(exchanges);
    return is_all_done ? STATUS_OK : STATUS_FAILED;
}

enum status commands_give(const struct orders *orders) {
    uint64_t timeout_ns =
        shared_flags_timeout(orders->command, orders->timeout, DEFAULT_TIMEOUT_NS);
    struct survey survey;
    struct targets targets = {0};
    enum status status = STATUS_FAILED;
    if (survey_take(&survey, orders->state_dir, 0) &&
        targets_find(&survey, orders->targets, orders->target_count, &targets))
        status = give_to(&survey, targets, orders, timeout_ns);
    free(targets.processes);
    survey_free(&survey);
    return status;
}
