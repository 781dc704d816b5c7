#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <termios.h>
#include <unistd.h>

#include "cli/top/top.h"
#include "os/os.h"

/* The alternate screen, with no cursor and no wrapping. LEAVE also clears it, for terminals that
 * have only one screen. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[0m\033[H\033[J\033[?7h\033[?25h\033[?1049l"

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH};

static const struct {
    const char *bytes;
    enum event event;
} KEYS[] = {
    {"q", EVENT_QUIT},       {"Q", EVENT_QUIT},
    {"k", EVENT_UP},         {"\033[A", EVENT_UP},
    {"j", EVENT_DOWN},       {"\033[B", EVENT_DOWN},
    {"b", EVENT_PAGE_UP},    {"\033[5~", EVENT_PAGE_UP},
    {" ", EVENT_PAGE_DOWN},  {"\033[6~", EVENT_PAGE_DOWN},
    {"g", EVENT_HOME},       {"\033[H", EVENT_HOME},
    {"\033[1~", EVENT_HOME}, {"G", EVENT_END},
    {"\033[F", EVENT_END},   {"\033[4~", EVENT_END},
};

static volatile sig_atomic_t fatal_signal, must_suspend, was_continued, was_resized;
static bool is_taken, has_keyboard;
static struct termios users_modes;
static char typed[64];

static void note_signal(int number) {
    if (number == SIGTSTP)
        must_suspend = true;
    else if (number == SIGCONT)
        was_continued = true;
    else if (number == SIGWINCH)
        was_resized = true;
    else
        fatal_signal = number;
}

static void handle_signals(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        struct sigaction action;
        if (sigaction(SIGNALS[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaction(SIGNALS[i],
                      &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    }
}

static void apply_modes(void) {
    struct termios modes = users_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_iflag &= ~(tcflag_t)IXON;
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    fputs(ENTER, stdout);
}

static void enter(void) {
    tcdrain(STDOUT_FILENO); /* a background job stops here, while a signal can still end it */
    has_keyboard = tcgetattr(STDIN_FILENO, &users_modes) == 0;
    handle_signals(note_signal);
    apply_modes();
    is_taken = true;
}

static void leave(void) {
    if (!is_taken)
        return;
    is_taken = false;
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &users_modes);
    handle_signals(SIG_DFL);
}

void terminal_enter(void) {
    static char frame[1 << 16]; /* one write for each frame avoids flicker */
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    atexit(leave);
    enter();
}

void terminal_restore(void) {
    leave();
    if (fatal_signal)
        raise(fatal_signal);
}

static enum event next_key(void) {
    enum event event = EVENT_NONE;
    while (event == EVENT_NONE && typed[0] != '\0') {
        size_t length = 1;
        for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
            if (strncmp(typed, KEYS[i].bytes, strlen(KEYS[i].bytes)) == 0) {
                event = KEYS[i].event;
                length = strlen(KEYS[i].bytes);
            }
        }
        memmove(typed, typed + length, strlen(typed + length) + 1);
    }
    return event;
}

/* Signals are blocked until pselect has begun, so that none is missed. */
static bool await_keyboard(uint64_t wait_ns) {
    sigset_t all, previous;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &previous);
    fd_set keyboard;
    FD_ZERO(&keyboard);
    FD_SET(STDIN_FILENO, &keyboard);
    struct timespec wait = {(time_t)(wait_ns / SECOND), (long)(wait_ns % SECOND)};
    bool is_ready = !(fatal_signal || must_suspend || was_continued || was_resized) &&
                    pselect(has_keyboard, &keyboard, NULL, NULL, &wait, &previous) > 0;
    sigprocmask(SIG_SETMASK, &previous, NULL);
    return is_ready;
}

/* False once the terminal has gone. */
static bool read_keys(void) {
    ssize_t count = read(STDIN_FILENO, typed, sizeof typed - 1);
    typed[count > 0 ? count : 0] = '\0';
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

enum event terminal_await(uint64_t deadline_ns) {
    if (typed[0] == '\0' && await_keyboard(sub_sat(deadline_ns, os_now_ns())) && !read_keys())
        return EVENT_QUIT;
    if (fatal_signal)
        return EVENT_QUIT;
    if (must_suspend) {
        must_suspend = false;
        leave();
        raise(SIGTSTP);
        enter();
    } else if (was_continued) { /* after SIGSTOP, the shell has put its own modes back */
        apply_modes();
    }
    was_continued = was_resized = false;
    return next_key();
}
