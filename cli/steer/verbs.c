/* trim, sleep and wake. */
#include "cli/complain.h"
#include "cli/options.h"
#include "cli/shared_flags.h"
#include "cli/steer/orders.h"

#define USAGE(what)                                                                                \
    {                                                                                              \
        .synopsis = "[FLAG]... {TARGET... | --all}", .description = what "\n\n" TARGETS_HELP,      \
        .operands = OPERANDS_PROCESSES,                                                            \
        .flags = {ORDERS_ALL_FLAG, ORDERS_TIMEOUT_FLAG, STATE_DIR_FLAG},                           \
    }

const struct usage TRIM_USAGE =
    USAGE("Has governed processes give back their cached memory now, and says how much each did.");
const struct usage SLEEP_USAGE =
    USAGE("Has governed processes give back their cached memory and spill their live memory to "
          "the host. A process wakes by itself when it next works.");
const struct usage WAKE_USAGE =
    USAGE("Has governed processes restore their spilled memory now, so that the next request need "
          "not wait for it.");

static enum status order(enum message_type word, int count, char **arguments) {
    const char *command = arguments[0];
    struct options options = options_parse(count, arguments);
    if (options.operand_count == 0 && !options.flags[ORDERS_ALL])
        return complain_of_usage(command, "%s needs a pid, a name or --all", command);
    if (options.operand_count > 0 && options.flags[ORDERS_ALL])
        return complain_of_usage(command, "give either --all or \"%s\"", options.operands[0]);
    return commands_give(&(struct orders){
        .command = command,
        .state_dir = options.flags[ORDERS_STATE_DIR],
        .timeout = options.flags[ORDERS_TIMEOUT],
        .targets = options.operands,
        .target_count = options.operand_count,
        .word = word,
        .text_count = 1,
    });
}

enum status trim_command(int count, char **arguments) {
    return order(MESSAGE_TRIM, count, arguments);
}

enum status sleep_command(int count, char **arguments) {
    return order(MESSAGE_SLEEP, count, arguments);
}

enum status wake_command(int count, char **arguments) {
    return order(MESSAGE_WAKE, count, arguments);
}
