/* Keeps an answer that never changes, for a question that every launch asks. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

struct verdict {
    _Atomic enum {
        VERDICT_OPEN,
        VERDICT_NO,
        VERDICT_YES
    } answer;
};

COLD __attribute__((unused)) static bool verdict_reach(struct verdict *verdict,
                                                       bool (*decide)(void)) {
    bool is_yes = decide();
    verdict->answer = is_yes ? VERDICT_YES : VERDICT_NO;
    return is_yes;
}

static inline bool verdict_of(struct verdict *verdict, bool (*decide)(void)) {
    int answer = verdict->answer;
    return UNLIKELY(answer != VERDICT_NO) &&
           (answer == VERDICT_YES || verdict_reach(verdict, decide));
}
