#include "cli/view/json.h"

#include <inttypes.h>
#include <stdio.h>

#include "state/report.h"

enum {
    LONGEST_ESCAPE = 6,
};

static void print_string(const char *text) {
    char escaped[LONGEST_ESCAPE * sizeof(((struct report *)NULL)->settings)] = "";
    text_append_escaped(escaped, sizeof escaped, text, ESCAPES_JSON);
    printf("\"%s\"", escaped);
}

static void start_value(struct json *json, const char *key) {
    if (json->depth > 0)
        printf("%s\n%*s", json->follows_value ? "," : "", 2 * json->depth, "");
    if (key) {
        print_string(key);
        fputs(": ", stdout);
    }
    json->follows_value = true;
}

void json_open(struct json *json, const char *key, char bracket) {
    start_value(json, key);
    putchar(bracket);
    *json = (struct json){json->depth + 1};
}

void json_close(struct json *json, char bracket) {
    json->depth--;
    if (json->follows_value)
        printf("\n%*s", 2 * json->depth, "");
    printf("%c%s", bracket, json->depth == 0 ? "\n" : "");
    json->follows_value = true;
}

void json_null(struct json *json, const char *key) {
    start_value(json, key);
    fputs("null", stdout);
}

void json_bool(struct json *json, const char *key, bool value) {
    start_value(json, key);
    fputs(value ? "true" : "false", stdout);
}

void json_text(struct json *json, const char *key, const char *text) {
    start_value(json, key);
    if (text[0] == '\0')
        fputs("null", stdout);
    else
        print_string(text);
}

void json_number(struct json *json, const char *key, uint64_t number) {
    start_value(json, key);
    if (number == UNKNOWN)
        fputs("null", stdout);
    else
        printf("%" PRIu64, number);
}

void json_seconds(struct json *json, const char *key, uint64_t ms) {
    json_number(json, key, ms == UNKNOWN ? UNKNOWN : ms / 1000);
    if (ms != UNKNOWN)
        printf(".%03" PRIu64, ms % 1000);
}
