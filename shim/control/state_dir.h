/* This process's way into the state folder. */
#pragma once

#include "state/mailbox.h"

bool state_dir_is_wanted(void);
/* From then on it is not. */
void state_dir_give_up(void);
void state_dir_locate(char path[PATH_MAX]);
struct folder state_dir_open(void);

/* Before the first thread is started, to make the next quick. */
void state_dir_prepare(void);
/* At a high descriptor. Returns 0 or an errno value. */
int state_dir_open_mailbox(struct mailbox *mailbox);

/* For work beside a program that may close every descriptor at any moment. Calls
 * `chore` with the open folder, as os_call_with_own_descriptors does, so it cannot use one that the
 * process holds. Returns the folder, closed, for its problem. */
struct folder state_dir_visit(void (*chore)(int folder, void *), void *argument);
