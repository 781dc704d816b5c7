#include "policy/plea.h"

#include <inttypes.h>
#include <string.h>

/* A shorter pause may be part of a request. */
#define QUIET_NS (200 * MILLISECOND)
/* Each side knows the time of its last work only to within a tick. */
#define IDLE_ERROR_NS (150 * MILLISECOND)

#define SILENCE_NS SECOND
#define HASTY_SILENCE_NS (100 * MILLISECOND)
#define BATCH_PATIENCE_NS (10 * SECOND)
#define LONGEST_PLEA_NS (30 * SECOND)
#define ROUND_INTERVAL_NS (50 * MILLISECOND)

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

struct plea plea_start(size_t count, uint64_t now_ns, uint64_t patience_ns) {
    return (struct plea){count, .is_patient = patience_ns > 0,
                         .patient_until_ns = now_ns + patience_ns,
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
    plea->next_ns = now_ns + (plea->is_patient ? SILENCE_NS : HASTY_SILENCE_NS);
    return PLEA_ASK;
}
