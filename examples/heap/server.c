/* Cache growth with no GPU: a pool of threads serves requests that keep changing shape.
 *
 * It frees every tensor and keeps only a small answer, but glibc holds on to the pages. After each
 * request, and once more when idle, it prints the MiB that was needed and the kernel's RSS. */
#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    REQUESTS = 60,
    THREADS = 8,
    LONGEST_INPUT = 512,
    TENSORS = 6,
    ANSWER_BYTES_PER_TOKEN = 64,
    MIB = 1 << 20,
};

static const size_t BYTES_PER_TOKEN[TENSORS] = {12 << 10, 36 << 10, 48 << 10,
                                                12 << 10, 48 << 10, 12 << 10};

/* The threads take turns, so that every run is alike. */
static sem_t turns[THREADS];
static unsigned seed = 1;
static int served;
static void *answers[REQUESTS];

static void *allocate_and_fill(size_t size) {
    void *memory = malloc(size);
    if (!memory) {
        perror("heap: malloc");
        exit(EXIT_FAILURE);
    }
    return memset(memory, 1, size);
}

static void report(size_t needed_bytes) {
    char figures[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(figures, sizeof figures, file)) {
        perror("heap: /proc/self/statm");
        exit(EXIT_FAILURE);
    }
    fclose(file);
    long resident_pages = strtol(strchr(figures, ' '), NULL, 10);
    printf("%zu %ld\n", needed_bytes / MIB, resident_pages * getpagesize() / MIB);
}

static void serve(size_t tokens) {
    void *tensors[TENSORS];
    size_t needed_bytes = 0;
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = allocate_and_fill(tokens * BYTES_PER_TOKEN[i]);
        needed_bytes += tokens * BYTES_PER_TOKEN[i];
    }
    answers[served++] = allocate_and_fill(tokens * ANSWER_BYTES_PER_TOKEN);
    for (int i = 0; i < TENSORS; i++)
        free(tensors[i]);
    report(needed_bytes);
}

static void *run_thread(void *turn) {
    ptrdiff_t index = (sem_t *)turn - turns;
    for (ptrdiff_t request = index; request < REQUESTS; request += THREADS) {
        sem_wait(turn);
        serve(1 + (size_t)rand_r(&seed) % LONGEST_INPUT);
        sem_post(&turns[(index + 1) % THREADS]);
    }
    return NULL;
}

int main(void) {
    puts("CPU");
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        sem_init(&turns[i], 0, i == 0);
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, run_thread, &turns[i]) != 0) {
            fputs("heap: cannot start a thread\n", stderr);
            return EXIT_FAILURE;
        }
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    sleep(1);
    report(0);
    return 0;
}
