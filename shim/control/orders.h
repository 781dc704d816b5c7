/* `vramgov trim`, `sleep` and `wake`. For the worker. Each returns its answer, and says what has
 * happened in `sentence`. */
#pragma once

#include "policy/message.h"

enum word orders_trim(char sentence[MESSAGE_TEXT_CAPACITY]);
enum word orders_sleep(char sentence[MESSAGE_TEXT_CAPACITY]);
enum word orders_wake(char sentence[MESSAGE_TEXT_CAPACITY]);
enum word orders_progress(const char *of, char sentence[MESSAGE_TEXT_CAPACITY]);
