#include "policy/plea.h"

#include <inttypes.h>
#include <string.h>

/* A shorter pause may be part of a request. */
#define QUIET_NS (200 * MILLISECOND)
/* Each side knows the time of its last work only to within a tick. */
#define IDLE_ERROR_NS (150 * MILLISECOND)

#define BATCH_PATIENCE_NS (10 * SECOND)
#define LONGEST_PLEA_NS (30 * SECOND)
#define ROUND_INTERVAL_NS (50 * MILLISECOND)
#define HASTE_NS (2 * SECOND)

static const struct {
    uint64_t for_pause_ns, for_answer_ns;
} PATIENCE[] = {
    [PLEA_FOR_ALLOCATION] = {2 * SECOND, SECOND},
    [PLEA_FOR_RESTORE] = {SECOND, SECOND}, /* the program runs meanwhile, if slowly */
    [PLEA_FOR_MARK] = {0, SECOND},         /* an elder may be in the middle of a batch */
    [PLEA_IN_HASTE] = {0, 100 * MILLISECOND},
};

void plea_format_terms(struct plea_terms terms, char *buffer, size_t capacity) {
    text_append(buffer, capacity, "%s %" PRIu64 " %" PRIu64, terms.card.digits, terms.free_bytes,
                terms.idle_ns / MILLISECOND);
}

bool plea_parse_terms(const char *text, struct plea_terms *terms) {
    struct span rest = {text, strlen(text)}, card = text_cut(&rest, ' ');
    uint64_t idle_ms;
    if (!uuid_parse(card.start, card.length, &terms->card) ||
        !text_parse_number(text_cut(&rest, ' '), &terms->free_bytes) ||
        !text_parse_number(text_cut(&rest, ' '), &idle_ms))
        return false;
    terms->idle_ns = units_times(idle_ms, MILLISECOND);
    return true;
}

bool plea_is_granted(struct plea_terms terms, uint64_t idle_ns) {
    return idle_ns >= QUIET_NS && units_plus(idle_ns, IDLE_ERROR_NS) > terms.idle_ns;
}

struct plea plea_start(enum plea_kind kind, size_t count, uint64_t now_ns,
                       uint64_t hasty_until_ns) {
    if (kind != PLEA_FOR_MARK && now_ns < hasty_until_ns)
        kind = PLEA_IN_HASTE;
    return (struct plea){count, .kind = kind,
                         .patient_until_ns = now_ns + PATIENCE[kind].for_pause_ns,
                         .until_ns = now_ns + LONGEST_PLEA_NS};
}

void plea_note_answer(struct plea *plea, uint64_t now_ns, enum word answer) {
    plea->is_waiting = answer == WORD_HEARD;
    plea->next_ns = plea->is_waiting ? now_ns + BATCH_PATIENCE_NS : now_ns;
    plea->has_gained |= answer == WORD_GAVE;
    plea->is_met |= answer == WORD_DONE;
    plea->any_is_busy |= answer == WORD_BUSY;
    plea->turn += answer != WORD_HEARD && answer != WORD_GAVE;
}

enum plea_action plea_decide(struct plea *plea, uint64_t now_ns) {
    if (plea->is_waiting && now_ns >= plea->next_ns)
        plea_note_answer(plea, now_ns, WORD_BUSY);
    bool has_asked_all = plea->turn == plea->count;
    if (plea->is_met || now_ns >= plea->until_ns ||
        (has_asked_all && (!plea->any_is_busy || now_ns >= plea->patient_until_ns)))
        return PLEA_END;
    if (has_asked_all) {
        plea->turn = 0;
        plea->any_is_busy = false;
        plea->next_ns = now_ns + ROUND_INTERVAL_NS;
    }
    if (now_ns < plea->next_ns)
        return PLEA_WAIT;
    plea->is_waiting = true;
    plea->next_ns = now_ns + PATIENCE[plea->kind].for_answer_ns;
    return PLEA_ASK;
}

uint64_t plea_hasty_until_ns(const struct plea *plea, uint64_t now_ns) {
    bool has_waited = plea->any_is_busy && PATIENCE[plea->kind].for_pause_ns > 0;
    return has_waited && !plea->is_met ? now_ns + HASTE_NS : 0;
}
