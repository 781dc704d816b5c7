/* What stub_library.c stands in front of. Each function returns how often it has run. */

int cudnnCreate(void) {
    static int calls;
    return ++calls;
}

int curl_easy_init(void) {
    static int calls;
    return ++calls;
}
