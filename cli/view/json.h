/* Indented JSON on stdout. A key is NULL at the top and inside an array. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct json {
    int depth;
    bool follows_value;
};

void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);

void json_null(struct json *json, const char *key);
void json_bool(struct json *json, const char *key, bool value);
/* An empty text and an UNKNOWN figure are null. */
void json_text(struct json *json, const char *key, const char *text);
void json_number(struct json *json, const char *key, uint64_t number);
void json_seconds(struct json *json, const char *key, uint64_t ms);
