/* Sends one request to many processes, and collects their answers. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/client.h"
#include "os/os.h"
#include "state/mailbox.h"

/* How often unfinished calls are polled for progress, and their processes checked for life. */
#define POLL_INTERVAL_NS (50 * MILLISECOND)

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

/* Leaves alone any signal that the caller handles or ignores. */
static void replace_handlers(void (*old)(int), void (*new)(int)) {
    for (size_t i = 0; i < COUNT_OF(FATAL_SIGNALS); i++) {
        struct sigaction action;
        if (sigaction(FATAL_SIGNALS[i], NULL, &action) == 0 && action.sa_handler == old)
            signal(FATAL_SIGNALS[i], new);
    }
}

struct batch {
    int folder;
    struct rpc_request request;
    struct rpc_call *calls; /* a call's index is the serial of its messages */
    size_t count, awaited;
    struct mailbox mailbox;
};

static void finish(struct batch *batch, struct rpc_call *call, enum outcome outcome,
                   const char *text) {
    call->outcome = outcome;
    call->text[0] = '\0';
    text_append(call->text, sizeof call->text, "%s", text);
    batch->awaited--;
    if (batch->request.on_end)
        batch->request.on_end(call);
}

static void take_answers(struct batch *batch) {
    for (struct message answer; batch->awaited > 0 && mailbox_take(&batch->mailbox, &answer);) {
        if (!message_is_answer(&answer) || answer.serial >= batch->count)
            continue;
        struct rpc_call *call = &batch->calls[answer.serial];
        if (call->outcome != OUTCOME_AWAITED || !id_equals(call->process->id, answer.from))
            continue;
        call->has_begun = true;
        call->is_pending = answer.word == MESSAGE_PENDING;
        if (answer.word != MESSAGE_PENDING && answer.word != MESSAGE_HEARD)
            finish(batch, call, answer.word == MESSAGE_DONE ? OUTCOME_DONE : OUTCOME_FAILED,
                   answer.text);
    }
}

static int send_to(struct batch *batch, size_t index, enum message_type type, const char *text) {
    struct message message = {batch->mailbox.id, index, type};
    text_append(message.text, sizeof message.text, "%s", text ? text : "");
    return mailbox_send(batch->folder, batch->calls[index].process->id, &message);
}

static void send_requests(struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        struct rpc_call *call = &batch->calls[i];
        if (call->outcome != OUTCOME_AWAITED)
            continue;
        batch->awaited++;
        call->has_begun = call->is_pending = false;
        int error = send_to(batch, i, batch->request.type, batch->request.text);
        if (error == ESRCH || error == EAGAIN)
            finish(batch, call, error == ESRCH ? OUTCOME_GONE : OUTCOME_SILENT, "");
        else if (error != 0)
            finish(batch, call, OUTCOME_FAILED, strerror(error));
        take_answers(batch); /* unread answers could fill the mailbox, and be lost */
    }
}

static void poll_progress(struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        struct rpc_call *call = &batch->calls[i];
        if (call->outcome != OUTCOME_AWAITED)
            continue;
        if (call->is_pending &&
            send_to(batch, i, MESSAGE_PROGRESS, message_spelling(batch->request.type)) == 0)
            call->is_pending = false;
        bool is_alive = mailbox_presence(batch->folder, call->process->id).is_alive;
        take_answers(batch); /* the process may have answered, and then exited */
        if (!is_alive && call->outcome == OUTCOME_AWAITED)
            finish(batch, call, OUTCOME_GONE, "");
    }
}

static void await_answers(struct batch *batch, uint64_t deadline_ns) {
    uint64_t next_poll_ns = os_now_ns() + POLL_INTERVAL_NS;
    while (batch->awaited > 0 && os_now_ns() < deadline_ns) {
        mailbox_await(&batch->mailbox, min_u64(next_poll_ns, deadline_ns));
        take_answers(batch);
        if (os_now_ns() >= next_poll_ns) {
            poll_progress(batch);
            next_poll_ns = os_now_ns() + POLL_INTERVAL_NS;
        }
    }
    take_answers(batch); /* this process may have been stopped past the deadline */
}

int rpc_call_all(int folder, struct rpc_request request, struct rpc_call *calls, size_t count) {
    struct batch batch = {folder, request, calls, count};
    int error = mailbox_open(folder, &batch.mailbox);
    if (error != 0)
        return error;
    leftover.folder = folder;
    leftover.name = folder_file_name(batch.mailbox.id, MAILBOX_FILE);
    replace_handlers(SIG_DFL, remove_mailbox_and_die);

    send_requests(&batch);
    await_answers(&batch, add_sat(os_now_ns(), request.timeout_ns));
    for (struct rpc_call *each = calls; each < calls + count; each++)
        if (each->outcome == OUTCOME_AWAITED)
            finish(&batch, each, each->has_begun ? OUTCOME_UNFINISHED : OUTCOME_SILENT, "");

    mailbox_close(folder, &batch.mailbox);
    replace_handlers(remove_mailbox_and_die, SIG_DFL);
    return 0;
}
