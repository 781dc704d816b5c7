#include "base/uuid.h"

#include <string.h>

#include "base/text.h"

static const char HEX[] = "0123456789abcdef";

enum {
    DIGITS = sizeof(struct uuid) - 1,
    PREFIX_LENGTH = sizeof "GPU-" - 1,
};

static bool has_prefix(const char *span, size_t length) {
    return length > PREFIX_LENGTH && (text_span_equals(span, PREFIX_LENGTH, "GPU-") ||
                                      text_span_equals(span, PREFIX_LENGTH, "MIG-"));
}

bool uuid_parse(const char *span, size_t length, struct uuid *uuid) {
    bool may_be_short = has_prefix(span, length);
    struct uuid parsed = {""};
    size_t count = 0;
    for (size_t i = may_be_short ? PREFIX_LENGTH : 0; i < length; i++) {
        char c = (char)(text_is_letter(span[i]) ? span[i] | ('a' - 'A') : span[i]);
        if (c == '-')
            continue;
        if (count == DIGITS || !memchr(HEX, c, sizeof HEX - 1))
            return false;
        parsed.digits[count++] = c;
    }
    if (count < (may_be_short ? 1 : DIGITS))
        return false;
    *uuid = parsed;
    return true;
}

struct uuid uuid_of_bytes(const char bytes[16]) {
    struct uuid uuid = {""};
    for (size_t i = 0; i < DIGITS; i++)
        uuid.digits[i] = HEX[(unsigned char)bytes[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return uuid;
}

bool uuid_starts_with(const struct uuid *whole, const struct uuid *start) {
    size_t length = strlen(start->digits);
    return length > 0 && strncmp(whole->digits, start->digits, length) == 0;
}

static int card_named(struct span name, const struct uuid *cards, int count) {
    int found = -1;
    struct uuid start;
    if (text_parse_index(name, count, &found) || !uuid_parse(name.start, name.length, &start))
        return found;
    for (int card = 0; card < count; card++) {
        if (uuid_starts_with(&cards[card], &start) && found >= 0)
            return -1;
        if (uuid_starts_with(&cards[card], &start))
            found = card;
    }
    return found;
}

/* As the driver does, this stops at the first entry that names no card. */
int uuid_visible_ordinal(const char *visible, const struct uuid *cards, int count, int card) {
    if (!visible)
        return card;
    for (int ordinal = 0; visible; ordinal++) {
        int named = card_named(text_next_item(&visible), cards, count);
        if (named < 0)
            break;
        if (named == card)
            return ordinal;
    }
    return -1;
}
