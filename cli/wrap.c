#include "cli/wrap.h"

#include <stdio.h>
#include <string.h>

enum {
    WIDTH = 79,
};

void wrap_print(const char *text, int column) {
    int reached = column;
    while (*text != '\0' && *text != '\n') {
        int length = (int)strcspn(text, " \n");
        if (reached > column && reached + 1 + length > WIDTH) {
            printf("\n%*s", column, "");
            reached = column;
        }
        reached += printf("%s%.*s", reached > column ? " " : "", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}
