#include <stdio.h>

#include "cli/command.h"
#include "policy/version.h"

int main(void) {
    puts("vramgov " VRAMGOV_VERSION);
    return STATUS_OK;
}
