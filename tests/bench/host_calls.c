/* The CPU time in nanoseconds of one malloc, a write and a free. The arguments are the size, the
 * bytes to write and the number of rounds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(int count, char **arguments) {
    if (count != 4)
        return EXIT_FAILURE;
    size_t size = strtoull(arguments[1], NULL, 10), written = strtoull(arguments[2], NULL, 10);
    size_t rounds = strtoull(arguments[3], NULL, 10);
    clock_t began = clock();
    for (size_t i = 0; i < rounds; i++) {
        void *block = malloc(size);
        if (!block)
            return EXIT_FAILURE;
        free(memset(block, 1, written));
    }
    printf("%f\n", (double)(clock() - began) / CLOCKS_PER_SEC * 1e9 / (double)rounds);
    return 0;
}
