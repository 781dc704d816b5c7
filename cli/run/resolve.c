#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/run.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

enum {
    MAX_STEPS = 16,
};

/* Returns 0 or an errno value. */
static int check_executable(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0)
        return errno;
    if (!S_ISREG(info.st_mode))
        return S_ISDIR(info.st_mode) ? EISDIR : EACCES;
    return access(path, X_OK) == 0 ? 0 : errno;
}

/* Searches PATH as a shell does: an unusable file is reported only if no later file can be run. */
static int search(const char *list, const char **name) {
    const char *unfit = NULL;
    for (const char *next = list; next; next = strchr(next, ':'), next += next != NULL) {
        int length = (int)strcspn(next, ":");
        const char *path =
            string_format("%.*s/%s", length ? length : 1, length ? next : ".", *name);
        int error = check_executable(path);
        if (error == 0) {
            *name = path;
            return 0;
        }
        if (!unfit && error == EACCES && access(path, F_OK) == 0)
            unfit = path;
    }
    *name = unfit ? unfit : *name;
    return unfit ? EACCES : ENOENT;
}

static const char *search_list(const struct launch *launch) {
    const char *list = getenv("PATH");
    for (size_t i = 0; i < launch->assignments.count; i++)
        if (string_starts_with(launch->assignments.items[i], "PATH="))
            list = launch->assignments.items[i] + strlen("PATH=");
    return list ? list : DEFAULT_PATH;
}

static const char *hint_for(const char *name, const struct launch *launch) {
    if (launch->script)
        return strchr(name, '\r') ? ". The script has Windows line endings" : "";
    if (strchr(name, '='))
        return ". Variables go before vramgov, or after env";
    if (!strchr(name, '/') && name[0] != '\0' && access(name, F_OK) == 0)
        return string_format(". Did you mean ./%s?", name);
    return strchr(name, ' ') ? ". Give the program and its arguments as separate words" : "";
}

/* The file that the first argument names. NULL, with the problem noted, if it cannot be run. */
static const char *find_file(struct launch *launch, bool uses_path) {
    const char *name = launch->arguments.items[0];
    uses_path &= !strchr(name, '/');
    int error = uses_path ? search(search_list(launch), &name) : check_executable(name);
    if (error == 0)
        return name;
    launch->status = error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    launch->problem = string_format(
        "cannot run \"%s\"%s: %s%s", name,
        launch->script ? string_format(", the interpreter of %s", launch->script) : "",
        uses_path && error == ENOENT ? "it is not in PATH" : strerror(error),
        error == ENOENT ? hint_for(name, launch) : "");
    return NULL;
}

static bool enter_script(struct launch *launch, const char *file) {
    struct strings arguments = script_interpreter(file);
    if (arguments.count == 0)
        return false;
    strings_add(&arguments, file);
    strings_add_all(&arguments, launch->arguments.items + 1);
    launch->arguments = arguments;
    launch->script = file;
    return true;
}

/* env's arguments, with the text after -S split. Quotes and the like are left to env itself. */
static struct strings split_for_env(char *const *arguments) {
    struct strings words = {0};
    if (arguments[0] && string_starts_with(arguments[0], "-S")) {
        bool is_apart = arguments[0][2] == '\0' && arguments[1];
        const char *text = is_apart ? arguments[1] : arguments[0] + 2;
        if (!strpbrk(text, "\"'\\$#")) {
            words = strings_split(text, " \t");
            arguments += 1 + is_apart;
        }
    }
    strings_add_all(&words, arguments);
    return words;
}

static bool clears_preload(char *const *words) {
    for (; *words && **words == '-'; words++) {
        bool unsets = strcmp(*words, "-u") == 0 && words[1];
        if (strcmp(*words, "-i") == 0 || strcmp(*words, "-") == 0 ||
            (unsets && strcmp(*++words, PRELOAD_VARIABLE) == 0))
            return true;
    }
    return false;
}

static bool enter_env(struct launch *launch, const char *file) {
    if (strcmp(file, "/usr/bin/env") != 0 && strcmp(file, "/bin/env") != 0)
        return false;
    char **first = split_for_env(launch->arguments.items + 1).items, **word = first;
    if (!first)
        return false;
    launch->env_drops_preload |= clears_preload(first);
    while (*word && **word != '-' && strchr(*word, '='))
        word++;
    if (!*word || **word == '-')
        return false;
    for (; first < word; first++)
        strings_add(&launch->assignments, *first);
    const char *list = strings_find(launch->assignments.items, PRELOAD_VARIABLE "=");
    launch->env_drops_preload |= list && !preload_find_vramgov(list);
    launch->arguments = (struct strings){0};
    strings_add_all(&launch->arguments, word);
    return true;
}

struct launch launch_resolve(char *const *words) {
    struct launch launch = {0};
    strings_add_all(&launch.arguments, words);
    bool uses_path = true;
    for (int step = 0; step < MAX_STEPS; step++) {
        const char *file = find_file(&launch, uses_path);
        if (step == 0)
            launch.file = file;
        if (!file)
            return launch;
        uses_path = enter_env(&launch, file);
        if (!uses_path && !enter_script(&launch, file)) {
            launch.binary = file;
            return launch;
        }
    }
    launch.status = STATUS_CANNOT_RUN;
    launch.problem =
        string_format("cannot run \"%s\": its interpreters name one another in a loop", words[0]);
    return launch;
}
