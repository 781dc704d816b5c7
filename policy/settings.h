/* The settings, and the one table that says how each is named, parsed and shown. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum log_level {
    LOG_OFF,
    LOG_ERROR,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG,
    LOG_TRACE,
};

enum log_format {
    LOG_TEXT,
    LOG_JSON,
};

enum adapter_flag {
    ADAPTER_PYTORCH = 1 << 0,
    ADAPTER_RETRY = 1 << 1,
    /* `retry` is a promise about the program, which only the operator can make. */
    ADAPTERS_AUTO = ADAPTER_PYTORCH,
};

enum {
    SETTINGS_NAME_CAPACITY = 64,
    SETTINGS_PATH_CAPACITY = 1024,
    SETTINGS_COMPLAINT_CAPACITY = 320,
};

struct settings {
    uint64_t cache_limit_bytes; /* or UNLIMITED */
    uint64_t idle_trim_ns;      /* or NEVER */
    bool reuse;
    unsigned adapters;                     /* enum adapter_flag */
    unsigned log_level;                    /* enum log_level */
    unsigned log_format;                   /* enum log_format */
    char log_file[SETTINGS_PATH_CAPACITY]; /* empty for stderr */
    char name[SETTINGS_NAME_CAPACITY];     /* empty for the program's name */
    bool strict;
};

struct setting {
    const char *variable;
    const char *fallback; /* the default as a user would write it; "" leaves the field empty */
    const struct setting_type *type;
    size_t offset;
    bool announced; /* in the start-up line */
};

extern const struct setting SETTINGS[];
extern const size_t SETTINGS_COUNT;

extern const char *const LOG_LEVEL_NAMES[];

/* LOG_ERROR: the variable was not used. LOG_WARN: it was, but is probably a slip. */
typedef void settings_complaint_fn(enum log_level level, const char *message);

/* `environment` is a NULL-terminated list of NAME=VALUE. */
void settings_parse(struct settings *settings, char *const *environment,
                    settings_complaint_fn *complain);

/* Appends "CACHE_LIMIT=2GiB IDLE_TRIM=5s ..." to a terminated buffer. */
void settings_describe(const struct settings *settings, char *buffer, size_t capacity);
