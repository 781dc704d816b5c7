#include "shim/sharing/neighbours.h"

#include <stdlib.h>
#include <string.h>

#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/control/presence.h"
#include "shim/control/state_dir.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/os/os.h"
#include "shim/worker.h"
#include "state/mailbox.h"
#include "state/roster.h"

#define STEP_NS (5 * MILLISECOND)

struct neighbour {
    struct id id;
    uint64_t worked_at_ms;
    uint64_t fingerprint; /* of its latest report */
    bool was_silent, owes_answer;
};

/* It can last seconds, so it holds no descriptor but its mailbox, which is checked at each use. */
struct appeal {
    int device;
    uint64_t free_bytes, began_ns;
    bool is_for_worker;
    struct mailbox mailbox;
    struct neighbour *neighbours;
    size_t count;
    struct plea plea;
    uint64_t serial;
    bool is_waiting;
};

static atomic_uint waiting_threads;
static _Atomic uint64_t hasty_until_ns[MOST_DEVICES];
static struct appeal *workers_appeal;
static bool is_workers_plea_met;

bool neighbours_may_be_asked(void) {
    return state_dir_is_wanted() && config()->mode == MODE_ENFORCE &&
           lifecycle_phase() != PHASE_STOPPED;
}

/* One that is stopped would cost each allocation a wait, so it goes last until it writes another
 * report. It does that on finding the request. */

static _Atomic uint64_t silent_fingerprints[32];

static uint64_t fingerprint_of(struct id id, const struct report *report) {
    return strtoull(id.digits, NULL, 16) ^ report->written_at_ms;
}

static bool is_known_as_silent(uint64_t fingerprint) {
    for (size_t i = 0; i < COUNT_OF(silent_fingerprints); i++)
        if (silent_fingerprints[i] == fingerprint)
            return true;
    return false;
}

static void remember_the_silent(const struct neighbour *neighbours, size_t count) {
    static atomic_uint next;
    for (size_t i = 0; i < count; i++)
        if (neighbours[i].owes_answer && !neighbours[i].was_silent)
            silent_fingerprints[next++ % COUNT_OF(silent_fingerprints)] = neighbours[i].fingerprint;
}

/* Whom to ask. */

/* One that lists no card yet may have taken this one since. */
static bool may_yield(const struct report *report, const struct uuid *card) {
    bool has_card = report->device_count == 0;
    for (size_t i = 0; i < report->device_count; i++)
        has_card |= strcmp(report->devices[i].uuid, card->digits) == 0;
    return report->yields == 1 && has_card;
}

static struct neighbour neighbour_from(struct id id, const struct report *report) {
    uint64_t fingerprint = fingerprint_of(id, report);
    return (struct neighbour){id, report->worked_at_ms, fingerprint,
                              is_known_as_silent(fingerprint)};
}

static int by_turn(const void *a, const void *b) {
    const struct neighbour *first = a, *second = b;
    if (first->was_silent != second->was_silent)
        return first->was_silent ? 1 : -1;
    return (first->worked_at_ms > second->worked_at_ms) -
           (first->worked_at_ms < second->worked_at_ms);
}

static void find_neighbours(int folder, void *argument) {
    struct appeal *appeal = argument;
    struct uuid card = accounts_read(appeal->device).uuid;
    struct roster roster = roster_list(folder, presence_id());
    struct report *report = roster.count > 0 ? malloc(sizeof *report) : NULL;
    appeal->neighbours = report ? calloc(roster.count, sizeof *appeal->neighbours) : NULL;
    size_t count = 0;
    for (size_t i = 0; appeal->neighbours && i < roster.count; i++) {
        struct id id = roster.members[i].id;
        /* This process may have joined while the folder was being listed. */
        if (!id_equals(id, presence_id()) && roster_read(folder, id, report) == REPORT_READ &&
            may_yield(report, &card))
            appeal->neighbours[count++] = neighbour_from(id, report);
    }
    if (count > 1)
        qsort(appeal->neighbours, count, sizeof *appeal->neighbours, by_turn);
    free(report);
    free(roster.members);
    appeal->count = count;
}

/* One appeal. */

static void remove_mailbox(int folder, void *argument) {
    const struct appeal *appeal = argument;
    folder_remove_files(folder, appeal->mailbox.id);
}

static void discard(struct appeal *appeal) {
    if (appeal->mailbox.descriptor >= 0)
        state_dir_visit(remove_mailbox, appeal);
    mailbox_close(-1, &appeal->mailbox);
    free(appeal->neighbours);
    free(appeal);
}

/* NULL if there is nobody to ask. */
static struct appeal *begin(int device, uint64_t free_bytes, enum plea_kind kind) {
    struct appeal *appeal = neighbours_may_be_asked() ? malloc(sizeof *appeal) : NULL;
    if (!appeal)
        return NULL;
    *appeal = (struct appeal){device, free_bytes, os_now_ns(), worker_is_this_thread(),
                              .mailbox.descriptor = -1};
    state_dir_visit(find_neighbours, appeal);
    if (appeal->count == 0 || state_dir_open_mailbox(&appeal->mailbox) != 0) {
        discard(appeal);
        return NULL;
    }
    appeal->plea = plea_start(kind, appeal->count, os_now_ns(), hasty_until_ns[device]);
    return appeal;
}

static void ask_next(int folder, struct appeal *appeal) {
    struct message request = {appeal->mailbox.id, ++appeal->serial, WORD_YIELD};
    struct plea_terms terms = {accounts_read(appeal->device).uuid, appeal->free_bytes,
                               appeal->is_for_worker ? worker_idle_ns() : 0};
    plea_format_terms(terms, request.text, sizeof request.text);
    struct neighbour *neighbour = &appeal->neighbours[appeal->plea.turn];
    neighbour->owes_answer = mailbox_send(folder, neighbour->id, &request) == 0;
    if (!neighbour->owes_answer)
        plea_note_answer(&appeal->plea, os_now_ns(), WORD_FAILED);
}

static void take_answers(struct appeal *appeal) {
    struct plea *plea = &appeal->plea;
    for (struct message answer; mailbox_take(&appeal->mailbox, &answer);) {
        if (!plea->is_waiting || answer.serial != appeal->serial)
            continue;
        appeal->neighbours[plea->turn].owes_answer = answer.word == WORD_HEARD;
        plea_note_answer(plea, os_now_ns(), answer.word);
    }
}

static void take_step(int folder, void *argument) {
    struct appeal *appeal = argument;
    struct plea *plea = &appeal->plea;
    if (plea->is_waiting && !mailbox_presence(folder, appeal->neighbours[plea->turn].id).is_alive)
        plea_note_answer(plea, os_now_ns(), WORD_FAILED);
    enum plea_action action;
    while ((action = plea_decide(plea, os_now_ns())) == PLEA_ASK)
        ask_next(folder, appeal);
    appeal->is_waiting = action == PLEA_WAIT;
}

/* False once it is over, or the folder has gone. */
static bool advance(struct appeal *appeal) {
    take_answers(appeal);
    appeal->is_waiting = false;
    state_dir_visit(take_step, appeal);
    return appeal->is_waiting;
}

static enum help conclude(struct appeal *appeal) {
    struct plea plea = appeal->plea;
    uint64_t until_ns = plea_hasty_until_ns(&plea, os_now_ns());
    bool has_waited_in_vain = until_ns > 0;
    if (has_waited_in_vain)
        hasty_until_ns[appeal->device] = until_ns;
    remember_the_silent(appeal->neighbours, plea.count);
    LOG(has_waited_in_vain && !appeal->is_for_worker ? LOG_INFO : LOG_DEBUG, "neighbour",
        "asked neighbours to leave %s free on device %d: after %s, %s",
        units_size(appeal->free_bytes).text, appeal->device,
        units_duration(os_now_ns() - appeal->began_ns).text,
        plea.is_met        ? "they have"
        : plea.any_is_busy ? "one is still at work or does not answer"
                           : "they have no more to give");
    discard(appeal);
    return plea.is_met || plea.has_gained ? HELP_GIVEN : HELP_NOT_GIVEN;
}

/* The program's threads. */

enum help neighbours_ask(int device, uint64_t free_bytes) {
    struct os_manners manners = os_tread_softly();
    waiting_threads++;
    struct appeal *appeal =
        worker_is_this_thread() ? NULL : begin(device, free_bytes, PLEA_FOR_ALLOCATION);
    while (appeal && advance(appeal))
        mailbox_await(&appeal->mailbox, os_now_ns() + STEP_NS);
    enum help help = appeal ? conclude(appeal) : HELP_NOT_SOUGHT;
    worker_note_work(); /* or the process would seem to have been idle all this time */
    waiting_threads--;
    os_tread_as_before(manners);
    return help;
}

bool neighbours_hold_up_program(void) {
    return waiting_threads > 0;
}

/* The worker. */

void neighbours_begin_plea(int device, uint64_t free_bytes, enum plea_kind kind) {
    is_workers_plea_met = false;
    if (!workers_appeal)
        workers_appeal = begin(device, free_bytes, kind);
}

bool neighbours_have_met_plea(void) {
    return is_workers_plea_met;
}

bool neighbours_are_being_asked(void) {
    return workers_appeal != NULL;
}

void neighbours_withdraw_plea(void) {
    if (workers_appeal)
        discard(workers_appeal);
    workers_appeal = NULL;
}

uint64_t neighbours_tend(void) {
    if (!workers_appeal)
        return NEVER;
    if (!advance(workers_appeal)) {
        is_workers_plea_met = workers_appeal->plea.is_met;
        conclude(workers_appeal);
        workers_appeal = NULL;
    }
    return os_now_ns() + STEP_NS;
}
