/* This process's mailbox and report in the state folder, across fork and exit. Whatever goes wrong
 * here, governing goes on. */
#pragma once

#include "policy/message.h"
#include "policy/report.h"

/* On any thread. */

/* Calls `start_worker` and waits a bounded time for the first report. So the command sees the
 * process once its first call has returned, and a program of one thread cannot close descriptors
 * while the mailbox is being opened. */
void presence_introduce(void (*start_worker)(void));

struct id presence_id(void); /* empty unless joined */
/* Ends presence_await. Takes no lock and allocates nothing. */
void presence_nudge(void);

/* For the worker. */

enum publication {
    PUBLICATION_MADE,
    PUBLICATION_PUT_OFF, /* for a moment, by a fork */
    PUBLICATION_FAILED,
};

/* Joins the folder first, if this process is not or is no longer there. */
enum publication presence_publish(const struct report *report);
bool presence_is_joined(void);
/* The program may have closed the mailbox or changed its user. To publish settles that. */
bool presence_is_in_doubt(void);
void presence_leave(void);

/* False, at once, if there is no mailbox to wait on. */
bool presence_await(uint64_t deadline_ns);

/* Passes over a request whose sender has given up. */
bool presence_take_request(struct message *request);
void presence_answer(const struct message *request, enum word word, const char *text);
