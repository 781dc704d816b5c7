/* Prints its arguments on one line, and then its environment. `wait` keeps it until stdin ends. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    for (int i = 0; i < count; i++)
        printf("%s%c", arguments[i], i + 1 < count ? '\t' : '\n');
    for (char **entry = environ; *entry; entry++)
        puts(*entry);
    fflush(stdout);
    while (count > 1 && strcmp(arguments[1], "wait") == 0 && getchar() != EOF)
        ;
    return 0;
}
