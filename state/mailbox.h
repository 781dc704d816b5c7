/* A FIFO in the state folder, which its owner holds open. That is also its sign of life: the kernel
 * closes it when the owner dies or execs, and a writer can tell from any PID namespace. No call
 * here blocks, but for the two waits. */
#pragma once

#include <sys/types.h>

#include "state/message.h"

struct mailbox {
    struct id id;
    int descriptor;
    dev_t device;
    ino_t inode;
    char unread[2 * MESSAGE_LINE_CAPACITY];
    size_t unread_length;
};

/* Under a new id. */
int mailbox_open(int folder, struct mailbox *mailbox);
/* Removes its owner's files too, unless `folder` is -1. */
void mailbox_close(int folder, struct mailbox *mailbox);

/* Lets others learn the owner's pid, until the owner next opens the file for any reason. */
void mailbox_sign(const struct mailbox *mailbox);

/* False once the host program has closed the descriptor, and perhaps reused its number. */
bool mailbox_is_held(const struct mailbox *mailbox);
/* False once someone has removed the file, or the folder. */
bool mailbox_is_listed(int folder, const struct mailbox *mailbox);

/* The deadline is on the clock of os_now_ns, or NEVER. May return early. */
void mailbox_await(const struct mailbox *mailbox, uint64_t deadline_ns);
/* The same for a long wait inside a program, which may close the descriptor meanwhile. */
void mailbox_sleep(struct mailbox *mailbox, uint64_t deadline_ns);
/* Ends either wait, from another thread. False if the descriptor is no longer held. */
bool mailbox_nudge(const struct mailbox *mailbox);
/* False if no whole message has come. What is not a message is passed over. */
bool mailbox_take(struct mailbox *mailbox, struct message *message);

/* ESRCH if the owner has gone, EAGAIN if it has long stopped reading, and EMSGSIZE for a request
 * that is too long. A long answer is cut. */
int mailbox_send(int folder, struct id to, const struct message *message);

struct presence {
    bool is_alive;
    pid_t pid; /* as this process knows it, or 0 if it cannot */
};

struct presence mailbox_presence(int folder, struct id id);
