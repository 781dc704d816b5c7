/* Asking neighbours for room on a card: whom to ask next, and when to give up. Told the time; never
 * reads a clock.
 *
 * A neighbour gives one batch for each request and keeps no state, and every wait is bounded. So
 * two that ask each other, or one that dies or stops, cannot hold anyone up for long. */
#pragma once

#include "policy/message.h"
#include "policy/units.h"
#include "policy/uuid.h"

struct plea_terms {
    struct uuid card;
    uint64_t free_bytes; /* that the card should have */
    uint64_t idle_ns;    /* of the one who asks */
};

void plea_format_terms(struct plea_terms terms, char *buffer, size_t capacity);
bool plea_parse_terms(const char *text, struct plea_terms *terms);

/* Whether a process that has been idle for this long yields on these terms. */
bool plea_is_granted(struct plea_terms terms, uint64_t idle_ns);

enum plea_kind {
    PLEA_FOR_ALLOCATION,
    PLEA_FOR_RESTORE,
    PLEA_FOR_MARK,
    PLEA_IN_HASTE, /* one of the first two, soon after a wait in vain */
};

struct plea {
    size_t count, turn; /* the neighbours are in order, the longest idle first */
    enum plea_kind kind;
    uint64_t patient_until_ns, until_ns;
    uint64_t next_ns; /* when to ask, or when to stop waiting for the answer */
    bool is_waiting, any_is_busy;
    bool has_gained, is_met;
};

/* `hasty_until_ns` is the latest answer of plea_hasty_until_ns for this card, or 0. */
struct plea plea_start(enum plea_kind kind, size_t count, uint64_t now_ns, uint64_t hasty_until_ns);

enum plea_action {
    PLEA_ASK,  /* the neighbour at `turn` */
    PLEA_WAIT, /* until `next_ns`, or an answer */
    PLEA_END,
};

enum plea_action plea_decide(struct plea *plea, uint64_t now_ns);

/* WORD_FAILED also stands for a neighbour that has gone. */
void plea_note_answer(struct plea *plea, uint64_t now_ns, enum word answer);

/* At the end. Not 0 if it has waited in vain, which the next pleas should not do again. */
uint64_t plea_hasty_until_ns(const struct plea *plea, uint64_t now_ns);
