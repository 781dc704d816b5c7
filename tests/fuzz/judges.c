#include "tests/fuzz/judges.h"

#include <locale.h>
#include <wchar.h>

#include "tests/fuzz/fuzz.h"

#define DIGITS "0123456789"

static bool has_only(const char *text, bool (*is_allowed)(wchar_t)) {
    static locale_t utf8;
    if (!utf8)
        CHECK((utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL)));
    locale_t previous = uselocale(utf8);
    for (wchar_t code; *text != '\0';) {
        code = (unsigned char)*text;
        size_t length = code < 0x80 ? 1 : mbrtowc(&code, text, strnlen(text, 4), &(mbstate_t){0});
        if (length > 4 || !is_allowed(code))
            break;
        text += length;
    }
    uselocale(previous);
    return *text == '\0';
}

static bool is_plain(wchar_t code) {
    return code == '\n' || (code >= ' ' && code < 0x7f) || (code >= 0xa0 && code <= 0x10ffff);
}

static bool is_safe(wchar_t code) {
    return is_plain(code) && !(code >= 0x202a && code <= 0x202e) &&
           !(code >= 0x2066 && code <= 0x2069);
}

bool is_plain_text(const char *text) {
    return has_only(text, is_plain);
}

bool is_safe_on_a_terminal(const char *text) {
    return has_only(text, is_safe);
}

/* Each of these moves the cursor past what it recognises. */

static bool take(const char **cursor, const char *word) {
    size_t length = 0;
    while (word[length] != '\0' && (*cursor)[length] == word[length])
        length++;
    *cursor += word[length] == '\0' ? length : 0;
    return word[length] == '\0';
}

static size_t take_any(const char **cursor, const char *set) {
    size_t length = strspn(*cursor, set);
    *cursor += length;
    return length;
}

static bool take_number(const char **cursor) {
    return (take(cursor, "0") || take_any(cursor, DIGITS)) &&
           (!take(cursor, ".") || take_any(cursor, DIGITS));
}

static bool take_string(const char **cursor, const char *escapes) {
    if (!take(cursor, "\""))
        return false;
    for (; **cursor != '"'; ++*cursor) {
        bool is_escaped = take(cursor, "\\");
        if ((unsigned char)**cursor < ' ' || (is_escaped && !strchr(escapes, **cursor)) ||
            (is_escaped && **cursor == 'u' && strspn(*cursor + 1, DIGITS "abcdefABCDEF") < 4))
            return false;
    }
    return take(cursor, "\"");
}

/* JSON. */

#define JSON_ESCAPES "\"\\/bfnrtu"

static bool take_mark(const char **cursor, const char *mark) {
    take_any(cursor, " \n");
    bool is_there = take(cursor, mark);
    take_any(cursor, " \n");
    return is_there;
}

static bool take_value(const char **cursor) { /* NOLINT(misc-no-recursion) */
    bool is_object = take_mark(cursor, "{");
    if (!is_object && !take_mark(cursor, "["))
        return **cursor == '"' ? take_string(cursor, JSON_ESCAPES)
                               : take(cursor, "null") || take(cursor, "true") ||
                                     take(cursor, "false") || take_number(cursor);
    const char *end = is_object ? "}" : "]";
    if (take_mark(cursor, end))
        return true;
    do {
        if ((is_object && !(take_string(cursor, JSON_ESCAPES) && take_mark(cursor, ":"))) ||
            !take_value(cursor))
            return false;
    } while (take_mark(cursor, ","));
    return take_mark(cursor, end);
}

bool is_json(const char *text) {
    return is_plain_text(text) && take_value(&text) && take_mark(&text, "") && *text == '\0';
}

/* Prometheus. */

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz_"

static bool take_series(const char **cursor) {
    if (!take_any(cursor, NAME_LETTERS))
        return false;
    if (!take(cursor, "{"))
        return true;
    do {
        if (!take_any(cursor, NAME_LETTERS) || !take(cursor, "=") || !take_string(cursor, "\\\"n"))
            return false;
    } while (take(cursor, ","));
    return take(cursor, "}");
}

bool is_prometheus(const char *text) {
    if (!is_plain_text(text) || text[0] != '#')
        return false;
    for (const char *family = text; *text != '\0'; text++) {
        const char *line = text;
        if (take(&text, "# HELP ") || take(&text, "# TYPE "))
            family = text += strcspn(text, "\n");
        else if (!take_series(&text) || !take(&text, " ") ||
                 memmem(family, (size_t)(line - family), line - 1, (size_t)(text - line) + 1) ||
                 !take_number(&text))
            return false;
        if (*text != '\n')
            return false;
    }
    return true;
}
