#include "cli/post.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "os/os.h"
#include "state/folder.h"
#include "state/mailbox.h"
#include "state/message.h"

/* How often those that have not ended are asked for their progress, and checked for life. */
#define REMINDER_NS (50 * MILLISECOND)

static const int FATAL_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

static struct {
    int folder;
    struct file_name name;
} leftover;

static void remove_mailbox_and_die(int number) {
    unlinkat(leftover.folder, leftover.name.text, 0);
    signal(number, SIG_DFL);
    raise(number);
}

/* A signal that the caller handles or ignores is left to it. */
static void replace_handlers(void (*old)(int), void (*new)(int)) {
    for (size_t i = 0; i < COUNT_OF(FATAL_SIGNALS); i++) {
        struct sigaction action;
        if (sigaction(FATAL_SIGNALS[i], NULL, &action) == 0 && action.sa_handler == old)
            signal(FATAL_SIGNALS[i], new);
    }
}

struct round {
    int folder;
    struct request request;
    struct exchange *exchanges; /* an index is also the serial of its messages */
    size_t count, awaited;
    struct mailbox mailbox;
};

static void end(struct round *round, struct exchange *exchange, enum outcome outcome,
                const char *text) {
    exchange->outcome = outcome;
    exchange->text[0] = '\0';
    text_append(exchange->text, sizeof exchange->text, "%s", text);
    round->awaited--;
    if (round->request.on_end)
        round->request.on_end(exchange);
}

static void take_answers(struct round *round) {
    for (struct message answer; round->awaited > 0 && mailbox_take(&round->mailbox, &answer);) {
        if (!message_is_answer(&answer) || answer.serial >= round->count)
            continue;
        struct exchange *exchange = &round->exchanges[answer.serial];
        if (exchange->outcome != OUTCOME_AWAITED || !id_equals(exchange->with, answer.from))
            continue;
        exchange->has_begun = true;
        exchange->is_pending = answer.word == MESSAGE_PENDING;
        if (answer.word != MESSAGE_PENDING && answer.word != MESSAGE_HEARD)
            end(round, exchange, answer.word == MESSAGE_DONE ? OUTCOME_DONE : OUTCOME_FAILED,
                answer.text);
    }
}

static int send_to(struct round *round, size_t index, enum message_type word, const char *text) {
    struct message message = {round->mailbox.id, index, word};
    text_append(message.text, sizeof message.text, "%s", text ? text : "");
    return mailbox_send(round->folder, round->exchanges[index].with, &message);
}

static void send_requests(struct round *round) {
    for (size_t i = 0; i < round->count; i++) {
        struct exchange *exchange = &round->exchanges[i];
        if (exchange->outcome != OUTCOME_AWAITED)
            continue;
        round->awaited++;
        exchange->has_begun = exchange->is_pending = false;
        int error = send_to(round, i, round->request.word, round->request.text);
        if (error == ESRCH || error == EAGAIN)
            end(round, exchange, error == ESRCH ? OUTCOME_GONE : OUTCOME_SILENT, "");
        else if (error != 0)
            end(round, exchange, OUTCOME_FAILED, strerror(error));
        take_answers(round); /* or else they could fill the mailbox, and be lost */
    }
}

static void remind(struct round *round) {
    for (size_t i = 0; i < round->count; i++) {
        struct exchange *exchange = &round->exchanges[i];
        if (exchange->outcome != OUTCOME_AWAITED)
            continue;
        if (exchange->is_pending &&
            send_to(round, i, MESSAGE_PROGRESS, message_spelling(round->request.word)) == 0)
            exchange->is_pending = false;
        bool is_alive = mailbox_presence(round->folder, exchange->with).is_alive;
        take_answers(round); /* it may have answered, and then ended */
        if (!is_alive && exchange->outcome == OUTCOME_AWAITED)
            end(round, exchange, OUTCOME_GONE, "");
    }
}

static void await_answers(struct round *round, uint64_t deadline_ns) {
    uint64_t reminder_ns = os_now_ns() + REMINDER_NS;
    while (round->awaited > 0 && os_now_ns() < deadline_ns) {
        mailbox_await(&round->mailbox, min_u64(reminder_ns, deadline_ns));
        take_answers(round);
        if (os_now_ns() >= reminder_ns) {
            remind(round);
            reminder_ns = os_now_ns() + REMINDER_NS;
        }
    }
    take_answers(round); /* in case it was this process that was held up */
}

int post_ask(int folder, struct request request, struct exchange *exchanges, size_t count) {
    struct round round = {folder, request, exchanges, count};
    int error = mailbox_open(folder, &round.mailbox);
    if (error != 0)
        return error;
    leftover.folder = folder;
    leftover.name = folder_file_name(round.mailbox.id, MAILBOX_FILE);
    replace_handlers(SIG_DFL, remove_mailbox_and_die);

    send_requests(&round);
    await_answers(&round, add_sat(os_now_ns(), request.timeout_ns));
    for (struct exchange *each = exchanges; each < exchanges + count; each++)
        if (each->outcome == OUTCOME_AWAITED)
            end(&round, each, each->has_begun ? OUTCOME_UNFINISHED : OUTCOME_SILENT, "");

    mailbox_close(folder, &round.mailbox);
    replace_handlers(remove_mailbox_and_die, SIG_DFL);
    return 0;
}
