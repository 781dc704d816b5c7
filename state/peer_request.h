/* Asking neighbours for room on a card: whom to ask next, and when to give up. Told the time; never
 * reads a clock.
 *
 * A neighbour gives one batch for each request and keeps no state, and every wait is bounded. So
 * two that ask each other, or one that dies or stops, cannot hold anyone up for long. */
#pragma once

#include "base/uuid.h"
#include "state/message.h"

struct peer_request_terms {
    struct uuid card;
    uint64_t free_bytes; /* that the card should have */
    uint64_t idle_ns;    /* of the one who asks */
};

void peer_request_format_terms(struct peer_request_terms terms, char *buffer, size_t capacity);
bool peer_request_parse_terms(const char *text, struct peer_request_terms *terms);

/* Whether a process that has been idle for this long yields on these terms. */
bool peer_request_is_granted(struct peer_request_terms terms, uint64_t idle_ns);

enum peer_request_kind {
    PEER_REQUEST_FOR_ALLOCATION,
    PEER_REQUEST_FOR_RESTORE,
    PEER_REQUEST_FOR_MARK,
    PEER_REQUEST_IN_HASTE, /* one of the first two, soon after a wait in vain */
};

struct peer_request {
    size_t count, turn; /* the neighbours are in order, the longest idle first */
    enum peer_request_kind kind;
    uint64_t patient_until_ns, until_ns;
    uint64_t next_ns; /* when to ask, or when to stop waiting for the answer */
    bool is_waiting, any_is_busy;
    bool has_gained, is_met;
};

/* `hasty_until_ns` is the latest answer of peer_request_hasty_until_ns for this card, or 0. */
struct peer_request peer_request_start(enum peer_request_kind kind, size_t count, uint64_t now_ns,
                                       uint64_t hasty_until_ns);

enum peer_request_action {
    PEER_REQUEST_ASK,  /* the neighbour at `turn` */
    PEER_REQUEST_WAIT, /* until `next_ns`, or an answer */
    PEER_REQUEST_END,
};

enum peer_request_action peer_request_decide(struct peer_request *peer_request, uint64_t now_ns);

/* MESSAGE_FAILED also stands for a neighbour that has gone. */
void peer_request_note_answer(struct peer_request *peer_request, uint64_t now_ns,
                              enum message_type answer);

/* At the end. Not 0 if it has waited in vain, which the next pleas should not do again. */
uint64_t peer_request_hasty_until_ns(const struct peer_request *peer_request, uint64_t now_ns);
