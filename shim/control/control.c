#include "shim/control/control.h"

#include "policy/version.h"
#include "shim/control/orders.h"
#include "shim/control/presence.h"
#include "shim/control/reporter.h"
#include "shim/control/retune.h"
#include "shim/sharing/yield.h"

static enum word carry_out(const struct message *request, char sentence[MESSAGE_TEXT_CAPACITY]) {
    switch (request->word) {
    case WORD_SET:
        return retune(request->text, sentence);
    case WORD_TRIM:
        return orders_trim(sentence);
    case WORD_SLEEP:
        return orders_sleep(sentence);
    case WORD_WAKE:
        return orders_wake(sentence);
    case WORD_PROGRESS:
        return orders_progress(request->text, sentence);
    case WORD_YIELD:
        return yield_to_neighbour(request);
    case WORD_UNREADABLE:
        text_append(sentence, MESSAGE_TEXT_CAPACITY,
                    "the request is too long or has a bad escape: a line has at most %d bytes, "
                    "and its text %d",
                    MESSAGE_LINE_CAPACITY, MESSAGE_TEXT_CAPACITY - 1);
        return WORD_FAILED;
    default:
        text_append(sentence, MESSAGE_TEXT_CAPACITY,
                    "it runs vramgov " VRAMGOV_VERSION ", which does not know this request");
        return WORD_FAILED;
    }
}

void control_serve(void) {
    struct message request;
    char sentence[MESSAGE_TEXT_CAPACITY] = "";
    if (!presence_take_request(&request))
        return;
    if (request.word == WORD_REPORT) {
        presence_answer(&request, reporter_refresh() ? WORD_DONE : WORD_FAILED, "");
        return;
    }
    enum word answer = carry_out(&request, sentence);
    reporter_note_change(false);
    presence_answer(&request, answer, sentence);
}
