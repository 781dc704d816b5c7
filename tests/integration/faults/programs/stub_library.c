/* Like cuDNN 9, a front for another library. Its names begin as the driver's do. */
#include "tests/integration/faults/programs/stub.h"

int cudnnCreate(void) {
    return IN_BACKEND(cudnnCreate)();
}

int curl_easy_init(void) {
    return IN_BACKEND(curl_easy_init)();
}
