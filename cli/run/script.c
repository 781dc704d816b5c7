#include <string.h>

#include "cli/run/run.h"

#define BLANKS " \t"

enum {
    LONGEST_HEAD = 4096,
};

/* When Python's path is long or has a space, pip writes scripts that start as a shell script:
 *     #!/bin/sh
 *     '''exec' "/the path/python" "$0" "$@" */
static const char *python_behind_shell(const char *line) {
    static const char START[] = "'''exec' ", END[] = " \"$0\" \"$@\"";
    const char *end = strstr(line, END);
    if (!string_starts_with(line, START) || !end || end < line + strlen(START))
        return NULL;
    struct span path = {line + strlen(START), (size_t)(end - line) - strlen(START)};
    bool is_quoted = path.length > 2 && strchr("\"'", path.start[0]) && end[-1] == path.start[0];
    const char *text = string_of(is_quoted ? image_part(path, 1, path.length - 2) : path);
    return text[0] != '/' || strpbrk(text, is_quoted ? "\"'$`\\" : "\"'$`\\ ") ? NULL : text;
}

/* Linux passes all that follows the interpreter as one word. */
static struct strings split_first_line(const char *line) {
    struct strings words = strings_split(line, BLANKS);
    if (ON_A_MAC || words.count <= 2)
        return words;
    const char *rest = strstr(line, words.items[0]) + strlen(words.items[0]);
    words.count = 1;
    strings_add(&words, string_of(text_without_spaces(span_of(rest))));
    return words;
}

struct strings script_interpreter(const char *path) {
    struct span image = image_map(path), head = image_part(image, 0, LONGEST_HEAD);
    const char *first = string_of(text_cut(&head, '\n')),
               *second = string_of(text_cut(&head, '\n'));
    image_unmap(image);
    struct strings words = {0};
    const char *python = strcmp(first, "#!/bin/sh") == 0 ? python_behind_shell(second) : NULL;
    if (python)
        strings_add(&words, python);
    else if (string_starts_with(first, "#!"))
        words = split_first_line(first + 2);
    return words;
}

static bool drops_preload(struct span line) {
    if (!image_contains(line, PRELOAD_VARIABLE) || image_contains(line, "$" PRELOAD_VARIABLE) ||
        image_contains(line, "${" PRELOAD_VARIABLE) || image_contains(line, "libvramgov"))
        return false;
    struct strings words = strings_split(string_of(line), BLANKS ";&|(\r");
    bool unsets = false;
    for (char **word = words.items; word && *word && **word != '#'; word++) {
        if (strcmp(*word, "echo") == 0 || strcmp(*word, "printf") == 0)
            return false;
        unsets |= strcmp(*word, "unset") == 0 || strcmp(*word, "-u") == 0;
        if (string_starts_with(*word, PRELOAD_VARIABLE "=") ||
            (unsets && strcmp(*word, PRELOAD_VARIABLE) == 0))
            return true;
    }
    return false;
}

size_t script_line_that_drops_preload(const char *path) {
    struct span image = image_map(path), rest = image;
    size_t found = 0;
    for (size_t number = 1; rest.length > 0 && found == 0; number++)
        if (drops_preload(text_cut(&rest, '\n')))
            found = number;
    image_unmap(image);
    return found;
}
