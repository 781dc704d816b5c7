#include "shim/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/config.h"
#include "shim/log.h"
#include "shim/os/os.h"
#include "state/mailbox.h"
#include "state/roster.h"

#define PATIENCE_NS SECOND

/* The worker's. Other threads count themselves as users, and touch it only if it is then joined. */
static struct mailbox mailbox = {.descriptor = -1};
static atomic_bool is_joined;
static atomic_uint users;

/* A child must know the descriptor to close it, or its parent would seem to live as long as it
 * does. So a fork and a join each raise a count and then read the other's. */
static atomic_uint forks, joins;

/* Held while files are made, so that none is made after exit has removed them. */
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_exited;
static _Atomic pid_t owner;

/* A relative path is fixed at the start. The default is not, since a server may change its user. */
static char fixed_path[PATH_MAX];

static void await_none(const atomic_uint *count) {
    uint64_t deadline_ns = *count > 0 ? os_now_ns() + PATIENCE_NS : 0;
    while (*count > 0 && os_now_ns() < deadline_ns)
        os_sleep(20 * MICROSECOND);
}

bool presence_is_wanted(void) {
    return config()->state_dir[0] != '\0' && config()->mode != MODE_OFF;
}

static void locate(char path[PATH_MAX]) {
    folder_locate(fixed_path[0] ? fixed_path : config()->state_dir, path);
}

struct folder presence_open_folder(void) {
    char path[PATH_MAX];
    locate(path);
    return folder_open(path);
}

struct id presence_id(void) {
    users++;
    struct id id = is_joined ? mailbox.id : (struct id){""};
    users--;
    return id;
}

/* The program has closed the descriptor, but the worker's wait keeps the FIFO open. */
static void nudge_by_name(void) {
    struct folder folder = presence_open_folder();
    mailbox_send(folder.descriptor, mailbox.id, &(struct message){mailbox.id, .word = WORD_DONE});
    folder_close(&folder);
}

void presence_nudge(void) {
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    users++;
    if (is_joined && !mailbox_nudge(&mailbox))
        nudge_by_name();
    users--;
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

/* Joining and leaving. */

bool presence_is_joined(void) {
    return is_joined;
}

static void leave(int folder) {
    if (!atomic_exchange(&is_joined, false))
        return;
    await_none(&users);
    mailbox_close(folder, &mailbox);
}

void presence_leave(void) {
    if (!is_joined)
        return;
    struct folder folder = presence_open_folder();
    pthread_mutex_lock(&files_lock);
    leave(folder.descriptor);
    pthread_mutex_unlock(&files_lock);
    folder_close(&folder);
}

bool presence_leave_if_lost(void) {
    bool is_lost = is_joined && !mailbox_is_held(&mailbox);
    if (is_lost)
        presence_leave();
    return is_lost;
}

/* EAGAIN during a fork. */
static int join(int folder) {
    leave(folder);
    joins++;
    int error = forks > 0 ? EAGAIN : mailbox_open(folder, &mailbox);
    is_joined = error == 0;
    joins--;
    return error;
}

/* Scripts choose low numbers. And should the program close every descriptor, the worker's wait can
 * be ended only while the number is not reused. The kernel may take some milliseconds to grow its
 * table, so the report comes first. */
static void move_out_of_the_way(void) {
    static const int LOWEST[] = {1000, 200};
    int higher = -1;
    joins++;
    for (size_t i = 0; forks == 0 && higher < 0 && i < COUNT_OF(LOWEST); i++)
        higher = fcntl(mailbox.descriptor, F_DUPFD_CLOEXEC, LOWEST[i]);
    if (higher >= 0) {
        is_joined = false;
        await_none(&users);
        mailbox_close(-1, &mailbox);
        mailbox.descriptor = higher;
        mailbox_sign(&mailbox);
        is_joined = true;
    }
    joins--;
}

static int write_files(int folder, const struct report *report, bool *is_new) {
    *is_new = !is_joined || !mailbox_is_held(&mailbox) || !mailbox_is_listed(folder, &mailbox);
    int error = *is_new ? join(folder) : 0;
    if (error != 0)
        return error;
    mailbox_sign(&mailbox);
    error = roster_write(folder, mailbox.id, report);
    if (*is_new)
        move_out_of_the_way();
    return error;
}

static enum publication fail(const char *why) {
    char path[PATH_MAX];
    locate(path);
    LOG_ONCE(LOG_WARN, "state",
             "cannot use the state folder %.200s: %s. Governing goes on, but the vramgov command "
             "and neighbours cannot reach this process. See VRAMGOV_STATE_DIR",
             path, why);
    return PUBLICATION_FAILED;
}

enum publication presence_publish(const struct report *report) {
    struct folder folder = presence_open_folder();
    if (folder.descriptor < 0)
        return fail(folder.problem);
    bool is_new = false;
    owner = getpid();
    pthread_mutex_lock(&files_lock);
    int error = has_exited ? 0 : write_files(folder.descriptor, report, &is_new);
    pthread_mutex_unlock(&files_lock);
    if (is_new && error != EAGAIN) /* where the command is never run, nobody else would sweep */
        free(roster_list(folder.descriptor, mailbox.id).members);
    folder_close(&folder);
    return error == 0        ? PUBLICATION_MADE
           : error == EAGAIN ? PUBLICATION_PUT_OFF
                             : fail(strerror(error));
}

/* Requests. */

bool presence_await(uint64_t deadline_ns) {
    bool has_mailbox = is_joined && mailbox_is_held(&mailbox);
    if (has_mailbox)
        mailbox_await(&mailbox, deadline_ns);
    return has_mailbox;
}

static bool is_awaited(const struct message *request) {
    if (message_is_answer(request) || id_equals(request->from, mailbox.id))
        return false;
    struct folder folder = presence_open_folder();
    bool is_alive =
        folder.descriptor >= 0 && mailbox_presence(folder.descriptor, request->from).is_alive;
    folder_close(&folder);
    return is_alive;
}

bool presence_take_request(struct message *request) {
    return is_joined && mailbox_take(&mailbox, request) && is_awaited(request);
}

void presence_answer(const struct message *request, enum word word, const char *text) {
    struct message answer = {mailbox.id, request->serial, word};
    text_append(answer.text, sizeof answer.text, "%s", text);
    struct folder folder = presence_open_folder();
    mailbox_send(folder.descriptor, request->from, &answer);
    folder_close(&folder);
}

/* Fork and exit. */

static void before_fork(void) {
    forks++;
    await_none(&joins);
}

static void after_fork_in_parent(void) {
    forks--;
}

static void after_fork_in_child(void) {
    int saved_errno = errno;
    forks = joins = users = owner = 0;
    pthread_mutex_init(&files_lock, NULL);
    is_joined = false;
    if (mailbox.descriptor >= 0)
        mailbox_close(-1, &mailbox);
    errno = saved_errno;
}

__attribute__((constructor)) static void on_load(void) {
    if (!presence_is_wanted())
        return;
    int saved_errno = errno;
    if (strcmp(config()->state_dir, "auto") != 0)
        folder_locate(config()->state_dir, fixed_path);
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    errno = saved_errno;
}

/* The descriptor stays open, since the worker may be waiting on it. */
__attribute__((destructor)) static void on_unload(void) {
    if (!presence_is_wanted() || (owner != 0 && owner != getpid()) ||
        !os_lock_within(&files_lock, PATIENCE_NS))
        return;
    has_exited = true;
    if (is_joined) {
        struct folder folder = presence_open_folder();
        folder_remove_files(folder.descriptor, mailbox.id);
        folder_close(&folder);
    }
    pthread_mutex_unlock(&files_lock);
}
