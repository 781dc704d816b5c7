#include "shim/control/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "shim/config.h"
#include "shim/os/os.h"

/* Scripts choose low numbers, and a program that has closed every descriptor reuses those first. */
static const int HIGH_DESCRIPTORS[] = {1000, 200};

/* A relative path is fixed at the start. The default is not, since a server may change its user. */
static char fixed_path[PATH_MAX];
static atomic_bool is_given_up;

__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    if (state_dir_is_wanted() && strcmp(config()->state_dir, "auto") != 0)
        folder_locate(config()->state_dir, fixed_path);
    errno = saved_errno;
}

bool state_dir_is_wanted(void) {
    return config()->state_dir[0] != '\0' && config()->mode != MODE_OFF && !is_given_up;
}

void state_dir_give_up(void) {
    is_given_up = true;
}

void state_dir_locate(char path[PATH_MAX]) {
    folder_locate(fixed_path[0] ? fixed_path : config()->state_dir, path);
}

struct folder state_dir_open(void) {
    char path[PATH_MAX];
    state_dir_locate(path);
    return folder_open(path);
}

/* This fails, but has Linux grow its table, which takes milliseconds once there are threads. */
void state_dir_prepare(void) {
    dup2(-1, HIGH_DESCRIPTORS[0]);
}

int state_dir_open_mailbox(struct mailbox *mailbox) {
    struct folder folder = state_dir_open();
    int error = mailbox_open(folder.descriptor, mailbox), higher = -1;
    folder_close(&folder);
    for (size_t i = 0; error == 0 && higher < 0 && i < COUNT_OF(HIGH_DESCRIPTORS); i++)
        higher = fcntl(mailbox->descriptor, F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS[i]);
    if (higher >= 0) {
        mailbox_close(-1, mailbox);
        mailbox->descriptor = higher;
    }
    return error;
}

struct visit {
    void (*chore)(int folder, void *);
    void *argument;
    struct folder folder;
};

static void carry_out(void *argument) {
    struct visit *visit = argument;
    visit->folder = state_dir_open();
    if (visit->folder.descriptor >= 0)
        visit->chore(visit->folder.descriptor, visit->argument);
    folder_close(&visit->folder);
}

struct folder state_dir_visit(void (*chore)(int folder, void *), void *argument) {
    struct visit visit = {chore, argument};
    os_call_with_own_descriptors(carry_out, &visit);
    return visit.folder;
}
