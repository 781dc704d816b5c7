#include "shim/control/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/control/state_dir.h"
#include "shim/log.h"
#include "shim/os/os.h"
#include "state/mailbox.h"
#include "state/roster.h"

#define PATIENCE_NS SECOND
#define INTRODUCTION_NS (250 * MILLISECOND)

/* The worker's. Other threads count themselves as users, and touch it only if it is then joined. */
static struct mailbox mailbox = {.descriptor = -1};
static atomic_bool is_joined;
static atomic_uint users, reports_to_await = 1;
static bool has_lost_sender;

/* A child must know the descriptor to close it, or its parent would seem to live as long as it
 * does. So a fork and a join each raise a count and then read the other's. */
static atomic_uint forks, joins;

/* Held while files are made, so that none is made after exit has removed them. */
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_exited;
static _Atomic pid_t owner;

static void await_none(const atomic_uint *count, uint64_t patience_ns) {
    uint64_t deadline_ns = *count > 0 ? os_now_ns() + patience_ns : 0;
    while (*count > 0 && os_now_ns() < deadline_ns)
        os_sleep(20 * MICROSECOND);
}

/* The program's threads. */

void presence_introduce(void (*start_worker)(void)) {
    struct os_manners manners = os_tread_softly();
    state_dir_prepare();
    start_worker();
    await_none(&reports_to_await, INTRODUCTION_NS);
    os_tread_as_before(manners);
}

struct id presence_id(void) {
    users++;
    struct id id = is_joined ? mailbox.id : (struct id){""};
    users--;
    return id;
}

/* The program has closed the descriptor, but the worker's wait keeps the FIFO open. */
static void nudge_by_name(void) {
    struct folder folder = state_dir_open();
    mailbox_send(folder.descriptor, mailbox.id, &(struct message){mailbox.id, .word = WORD_DONE});
    folder_close(&folder);
}

void presence_nudge(void) {
    struct os_manners manners = os_tread_softly();
    users++;
    if (is_joined && !mailbox_nudge(&mailbox))
        nudge_by_name();
    users--;
    os_tread_as_before(manners);
}

/* Joining and leaving. */

bool presence_is_joined(void) {
    return is_joined;
}

bool presence_is_in_doubt(void) {
    return is_joined && (has_lost_sender || !mailbox_is_held(&mailbox));
}

static void remove_files(int folder, void *unused) {
    (void)unused;
    folder_remove_files(folder, mailbox.id);
}

void presence_leave(void) {
    if (!atomic_exchange(&is_joined, false))
        return;
    await_none(&users, PATIENCE_NS);
    state_dir_visit(remove_files, NULL);
    mailbox_close(-1, &mailbox);
}

/* EAGAIN during a fork. */
static int join(void) {
    presence_leave();
    joins++;
    int error = forks > 0 ? EAGAIN : state_dir_open_mailbox(&mailbox);
    is_joined = error == 0;
    joins--;
    return error;
}

/* Publishing. */

struct delivery {
    const struct report *report;
    bool has_mailbox;
    int error; /* ESTALE if the process has to join */
};

static void deliver(int folder, void *argument) {
    struct delivery *delivery = argument;
    delivery->error = delivery->has_mailbox && mailbox_is_listed(folder, &mailbox)
                          ? roster_write(folder, mailbox.id, delivery->report)
                          : ESTALE;
}

static struct folder write_files(struct delivery *delivery) {
    delivery->has_mailbox = is_joined && mailbox_is_held(&mailbox);
    if (delivery->has_mailbox)
        mailbox_sign(&mailbox);
    return state_dir_visit(deliver, delivery);
}

/* Where the command is never run, nobody else would. */
static void sweep(int folder, void *unused) {
    (void)unused;
    free(roster_list(folder, mailbox.id).members);
}

static enum publication fail(const char *why) {
    char path[PATH_MAX];
    state_dir_locate(path);
    LOG_ONCE(LOG_WARN, "state",
             "cannot use the state folder %.200s: %s. Governing goes on, but the vramgov command "
             "and neighbours cannot reach this process. See VRAMGOV_STATE_DIR",
             path, why);
    return PUBLICATION_FAILED;
}

/* Such a program could close a file that vramgov has open, and lose the next that it opens. */
static bool must_withdraw(void) {
    return !os_has_own_descriptors() &&
           (folder_has_lost_descriptor() || (is_joined && !mailbox_is_held(&mailbox)));
}

static enum publication withdraw(void) {
    presence_leave();
    state_dir_give_up();
    LOG_ONCE(LOG_WARN, "state",
             "the program closes descriptors that are not its own, and this system cannot keep "
             "vramgov's apart, so it has left the state folder. Governing goes on, but the vramgov "
             "command and neighbours cannot reach this process");
    return PUBLICATION_FAILED;
}

static enum publication publish(const struct report *report, bool *is_new) {
    if (must_withdraw() || !state_dir_is_wanted())
        return withdraw();
    struct delivery delivery = {report};
    struct folder folder = write_files(&delivery);
    if ((*is_new = delivery.error == ESTALE && (delivery.error = join()) == 0))
        folder = write_files(&delivery);
    if (folder.problem[0] != '\0') {
        presence_leave(); /* or its last report would stand for ever */
        return fail(folder.problem);
    }
    if (delivery.error == EAGAIN)
        return PUBLICATION_PUT_OFF;
    return delivery.error == 0 ? PUBLICATION_MADE : fail(strerror(delivery.error));
}

enum publication presence_publish(const struct report *report) {
    bool is_new = has_lost_sender = false;
    owner = getpid();
    pthread_mutex_lock(&files_lock);
    enum publication outcome = has_exited ? PUBLICATION_FAILED : publish(report, &is_new);
    pthread_mutex_unlock(&files_lock);
    if (outcome != PUBLICATION_PUT_OFF)
        reports_to_await = 0;
    if (is_new)
        state_dir_visit(sweep, NULL);
    return outcome;
}

/* Requests. */

bool presence_await(uint64_t deadline_ns) {
    bool has_mailbox = is_joined && mailbox_is_held(&mailbox);
    if (has_mailbox)
        mailbox_sleep(&mailbox, deadline_ns);
    return has_mailbox;
}

static void find_sender(int folder, void *request) {
    has_lost_sender = !mailbox_presence(folder, ((struct message *)request)->from).is_alive;
}

bool presence_take_request(struct message *request) {
    if (!is_joined || !mailbox_take(&mailbox, request) || message_is_answer(request) ||
        id_equals(request->from, mailbox.id))
        return false;
    has_lost_sender = true;
    state_dir_visit(find_sender, request);
    return !has_lost_sender;
}

struct reply {
    struct id to;
    struct message message;
};

static void send_reply(int folder, void *argument) {
    const struct reply *reply = argument;
    mailbox_send(folder, reply->to, &reply->message);
}

void presence_answer(const struct message *request, enum word word, const char *text) {
    struct reply reply = {request->from, {mailbox.id, request->serial, word}};
    text_append(reply.message.text, sizeof reply.message.text, "%s", text);
    state_dir_visit(send_reply, &reply);
}

/* Fork and exit. */

static void before_fork(void) {
    struct os_manners manners = os_tread_softly();
    forks++;
    await_none(&joins, PATIENCE_NS);
    os_tread_as_before(manners);
}

static void after_fork_in_parent(void) {
    forks--;
}

static void after_fork_in_child(void) {
    struct os_manners manners = os_tread_softly();
    forks = joins = users = 0;
    reports_to_await = 1;
    owner = 0;
    is_joined = false;
    pthread_mutex_init(&files_lock, NULL);
    if (mailbox.descriptor >= 0)
        mailbox_close(-1, &mailbox);
    os_tread_as_before(manners);
}

__attribute__((constructor)) static void on_load(void) {
    if (state_dir_is_wanted())
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* The descriptor stays open, since the worker may be waiting on it. */
static void leave_at_exit(void) {
    struct os_manners manners = os_tread_softly();
    if (os_lock_within(&files_lock, PATIENCE_NS)) {
        struct folder folder = is_joined ? state_dir_open() : (struct folder){-1};
        if (folder.descriptor >= 0)
            remove_files(folder.descriptor, NULL);
        folder_close(&folder);
        pthread_mutex_unlock(&files_lock);
    }
    os_tread_as_before(manners);
}

/* Most processes never publish, and are spared the page faults of leaving. A publisher sets the
 * owner and then reads the flag, so either it sees the exit or is seen here. */
__attribute__((destructor)) static void on_unload(void) {
    if (owner != 0 && owner != getpid())
        return;
    has_exited = true;
    if (owner != 0)
        leave_at_exit();
}
