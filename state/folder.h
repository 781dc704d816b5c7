/* The folder where governed processes and the command meet. Nothing in state/ takes a lock that
 * another process could wait for, or raises a signal. Functions that return int give 0 or an errno
 * value, unless they say otherwise. */
#pragma once

#include <limits.h>

#include "state/message.h"

/* Resolves VRAMGOV_STATE_DIR, as struct settings has it, against the current directory. The path is
 * empty for off. */
void folder_locate(const char *setting, char path[PATH_MAX]);

struct folder {
    int descriptor;   /* -1 if it could not be opened */
    char problem[96]; /* completes "cannot use PATH: ..." */
};

/* Creates the last part of the path if need be. Refuses a folder that someone else owns or can
 * write, since whoever can write there can command the processes. */
struct folder folder_open(const char *path);
void folder_close(struct folder *folder);

/* Each file is named by its owner's id and one of these. */
#define MAILBOX_FILE ".mailbox"
#define REPORT_FILE ".report"
#define UNFINISHED_FILE ".new"

struct file_name {
    char text[ID_LENGTH + 16];
};

struct file_name folder_file_name(struct id id, const char *kind);

/* As openat, for a file of mode 600 that is no link, without blocking. It never takes the number of
 * a closed standard stream, since what the program writes there must not arrive. */
int folder_open_file(int folder, struct id id, const char *kind, int flags);

/* A program that closes descriptors which are not its own may take one from under these functions,
 * and open a file of its own with that number. The first is then false, the second does nothing,
 * and the third is true from then on. */
bool folder_holds(int descriptor);
void folder_close_file(int descriptor);
bool folder_has_lost_descriptor(void);

/* Calls `visit` with each file that is named so. */
void folder_visit(int folder, void (*visit)(struct id, const char *kind, void *), void *argument);

void folder_remove_files(int folder, struct id id);
