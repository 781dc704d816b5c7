#include "tests/integration/host/programs/scenario.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SECONDS_UNTIL_HUNG = 60
};

static struct {
    const char *name;
    void (*run)(void);
} scenarios[32];
static size_t offered;
static const char *argument;

void scenario_offer(const char *name, void (*run)(void)) {
    CHECK(offered < COUNT(scenarios));
    scenarios[offered].name = name;
    scenarios[offered++].run = run;
}

const char *scenario_argument(void) {
    CHECK(argument);
    return argument;
}

size_t scenario_number(void) {
    return strtoull(scenario_argument(), NULL, 0);
}

bool scenario_argument_is(const char *word) {
    return strcmp(scenario_argument(), word) == 0;
}

static void end_own_group(int signal) {
    (void)signal;
    kill(0, SIGKILL);
}

/* A child that hangs in a fork handler can set no alarm, so the whole group is ended. */
static void end_if_hung(void) {
    CHECK(getpgrp() == getpid() || setpgid(0, 0) == 0);
    CHECK(signal(SIGALRM, end_own_group) != SIG_ERR);
    alarm(SECONDS_UNTIL_HUNG);
}

int main(int count, char **arguments) {
    CHECK(count >= 2);
    argument = arguments[2];
    end_if_hung();
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    size_t chosen = 0;
    while (chosen < offered && strcmp(scenarios[chosen].name, arguments[1]) != 0)
        chosen++;
    CHECK(chosen < offered);
    scenarios[chosen].run();
    return 0;
}
