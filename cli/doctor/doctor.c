#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/complain.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/findings.h"
#include "cli/library.h"
#include "cli/platform.h"
#include "cli/preload.h"
#include "cli/program/launch.h"
#include "cli/shared_flags.h"
#include "cli/targets.h"

#define TIMEOUT_NS (60 * SECOND)

enum {
    FLAG_HOST,
    FLAG_TIMEOUT,
};

const struct usage DOCTOR_USAGE = {
    .synopsis = "[FLAG]... [TARGET | [--] PROGRAM [ARGUMENT]...]",
    .description =
        "Says what is wrong, and what to do about it. The status is 1 if there is a problem.\n"
        "\n"
        "By itself it checks the installation, the settings and the state folder, and runs the "
        "spill probe on each GPU. With a PROGRAM it also says whether vramgov run, with the same "
        "flags, could govern it. The program is not started.\n"
        "\n"
        "A TARGET is any pid, or a governed process's name. doctor says whether the library is "
        "loaded there, or why not, and what it is doing. That does not touch the GPU.\n"
        "\n"
        "  vramgov doctor --resident-limit 6G -- ./start-server.sh\n"
        "  vramgov doctor 4242",
    .operands = OPERANDS_PROCESS_OR_PROGRAM,
    .flags = {[FLAG_HOST] = HOST_FLAG,
              [FLAG_TIMEOUT] = {"timeout", "TIME", "How long each GPU's probe may take [60s]"}},
    .takes_settings = true,
};

static bool is_number(const char *word) {
    return word[0] != '\0' && word[strspn(word, "0123456789")] == '\0';
}

static bool is_governed(const struct survey *survey, const char *word) {
    for (const struct process *each = survey->processes; each < survey->processes + survey->count;
         each++)
        if (strcmp(word, each->report->name) == 0 || strcmp(word, each->id.digits) == 0 ||
            (is_number(word) && strtoull(word, NULL, 10) == each->pid))
            return true;
    return false;
}

static enum status examine_process(const struct survey *survey, char *word) {
    struct targets targets;
    int pid;
    if (!is_governed(survey, word)) {
        if (!text_parse_index((struct span){word, strlen(word)}, INT32_MAX, &pid))
            return complain_of_usage("doctor", "%s is too large for a pid", word);
        check_process(pid, survey);
        return findings_status();
    }
    if (!targets_find(survey, &word, 1, &targets))
        return STATUS_FAILED;
    for (size_t i = 0; i < targets.count; i++) {
        if (targets.processes[i]->is_visible)
            check_process((int)targets.processes[i]->pid, survey);
        else
            check_report(targets.processes[i]);
    }
    free(targets.processes);
    return findings_status();
}

static enum status examine_setup(const struct options *options, const struct survey *survey) {
    uint64_t timeout_ns = shared_flags_timeout("doctor", options->flags[FLAG_TIMEOUT], TIMEOUT_NS);
    bool for_host = options->flags[FLAG_HOST] || preload_has_host_library(getenv(PRELOAD_VARIABLE));
    const char *library = check_installation(for_host, TIMEOUT_NS);
    struct settings settings;
    bool probes_gpus = library && !ON_A_MAC;
    struct gpus gpus = probes_gpus ? find_gpus(library, timeout_ns) : (struct gpus){0};
    check_settings(options, &gpus, for_host, &settings);
    check_state_folder(survey, &settings);
    if (options->operand_count > 0)
        check_program(options->operands, library);
    if (probes_gpus)
        check_gpus(library, &gpus, &settings, timeout_ns);
    return findings_status();
}

static enum status examine_word(const struct options *options, const struct survey *survey) {
    char *word = options->operands[0];
    if (is_number(word) || is_governed(survey, word))
        return examine_process(survey, word);
    struct launch launch = launch_resolve(options->operands);
    if (launch.file || launch.status != STATUS_NOT_FOUND || access(word, F_OK) == 0 ||
        strchr(word, '/'))
        return examine_setup(options, survey);
    finding(PROBLEM,
            "\"%s\" is neither a program in PATH nor a governed process (%s). Give its pid", word,
            survey->problem[0] ? survey->problem
                               : string_format("none in %s has that name", survey->path));
    return findings_status();
}

/* A flag that was given and means nothing for a running process, or NULL. */
static const char *flag_for_a_start(const struct options *options) {
    for (size_t i = 0; i < SETTINGS_COUNT; i++)
        if (options->settings[i] && strcmp(SETTINGS[i].variable, "VRAMGOV_STATE_DIR") != 0)
            return options_setting_flag(&SETTINGS[i]);
    return options->flags[FLAG_HOST] ? "host" : NULL;
}

enum status doctor_command(int count, char **arguments) {
    struct options options = options_parse(count, arguments);
    char *word = options.has_separator ? NULL : options.operands[0];
    if (word && is_number(word) && options.operand_count > 1)
        return complain_of_usage("doctor", "doctor takes one pid, and its flags go first");
    if (word && is_number(word) && flag_for_a_start(&options))
        return complain_of_usage("doctor", "--%s is for a program, not for a running process",
                                 flag_for_a_start(&options));
    bool may_be_process = word && options.operand_count == 1 && !flag_for_a_start(&options);

    struct survey survey;
    survey_take(&survey, options_setting(&options, "VRAMGOV_STATE_DIR"),
                SURVEY_QUIET | (may_be_process ? SURVEY_FRESH : 0));
    enum status status =
        may_be_process ? examine_word(&options, &survey) : examine_setup(&options, &survey);
    survey_free(&survey);
    return status;
}
