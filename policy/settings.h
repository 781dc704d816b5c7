/* The settings, and the one table that says how each is named, parsed and shown. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "policy/limit_list.h"
#include "policy/units.h"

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

enum mode {
    MODE_ENFORCE,
    MODE_OBSERVE,
    MODE_OFF,
};

enum adapter_flag {
    ADAPTER_PYTORCH = 1 << 0,
    ADAPTER_MLX = 1 << 1,
    ADAPTER_RETRY = 1 << 2,
    /* `retry` is a promise about the program, which only the operator can make. */
    ADAPTERS_AUTO = ADAPTER_PYTORCH | ADAPTER_MLX,
};

/* What only some back ends can do. */
enum feature {
    FEATURE_REUSE = 1 << 0,
    FEATURE_LIMIT = 1 << 1,
    FEATURE_HEARTBEAT = 1 << 2,
    FEATURE_WIRE = 1 << 3,
    FEATURE_SPILL = 1 << 4,
};

enum {
    SETTINGS_NAME_CAPACITY = 64,
    SETTINGS_PATH_CAPACITY = 1024,
    SETTINGS_COMPLAINT_CAPACITY = 400,
};

struct settings {
    uint64_t cache_limit_bytes; /* or UNLIMITED */
    uint64_t idle_trim_ns;      /* or NEVER */
    bool reuse;
    unsigned adapters; /* enum adapter_flag */
    struct limit_list limits;
    uint64_t keep_alive_ns; /* 0 is off, and NEVER is for ever */
    uint64_t heartbeat_ns;  /* or NEVER */
    struct share wire;      /* UNLIMITED is off */
    struct limit_list resident_limits;
    uint64_t idle_spill_ns;                /* or NEVER */
    struct share spill_limit;              /* or UNLIMITED */
    unsigned mode;                         /* enum mode */
    unsigned log_level;                    /* enum log_level */
    unsigned log_format;                   /* enum log_format */
    char log_file[SETTINGS_PATH_CAPACITY]; /* empty for stderr */
    char name[SETTINGS_NAME_CAPACITY];     /* empty for the program's name */
    bool strict;
    uint32_t given; /* a bit for each row of SETTINGS that the environment has set */
};

struct setting {
    const char *variable;
    const char *fallback; /* the default as a user would write it; "" leaves the field empty */
    const struct setting_type *type;
    size_t offset;
    bool announced; /* in the start-up line */
    unsigned needs; /* an enum feature, or 0 */
};

extern const struct setting SETTINGS[];
extern const size_t SETTINGS_COUNT;

extern const char *const LOG_LEVEL_NAMES[];

/* LOG_ERROR: the variable was not used. LOG_WARN: it was, but is probably a slip. */
typedef void settings_complaint_fn(enum log_level level, const char *message);

/* `environment` is a NULL-terminated list of NAME=VALUE. */
void settings_parse(struct settings *settings, char *const *environment,
                    settings_complaint_fn *complain);

bool settings_was_given(const struct settings *settings, const char *variable);

/* Whether either of the settings that spill live memory is on. */
bool settings_ask_for_spill(const struct settings *settings);

/* These two take the features of a back end. */

/* Warns of each setting that was asked for and can have no effect. */
void settings_check(const struct settings *settings, unsigned features,
                    settings_complaint_fn *complain);

/* Appends "CACHE_LIMIT=2GiB IDLE_TRIM=5s ..." to a terminated buffer. */
void settings_describe(const struct settings *settings, unsigned features, char *buffer,
                       size_t capacity);
