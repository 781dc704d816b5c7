/* `vramgov set`: changes a setting of the running process. For the worker. */
#pragma once

#include "policy/message.h"

/* Takes VARIABLE=VALUE. Returns the answer, and says what has happened in `sentence`. */
enum word retune(const char *assignment, char sentence[MESSAGE_TEXT_CAPACITY]);
