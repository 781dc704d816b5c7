#include <stdio.h>
#include <string.h>

#include "cli/complain.h"
#include "cli/options.h"

#ifdef __APPLE__
#define CONSTANTS "__TEXT,__const"
#else
#define CONSTANTS ".rodata"
#endif

/* Makes a string of a file beside this one. */
#define EMBED(name, file)                                                                          \
    extern const char name[] __asm__(#name);                                                       \
    __asm__(".pushsection " CONSTANTS "\n.globl " #name "\n" #name ":\n"                           \
            ".incbin \"cli/completion/" file "\"\n.byte 0\n.popsection")

EMBED(BASH_SCRIPT, "vramgov.bash");
EMBED(ZSH_SCRIPT, "_vramgov");
EMBED(FISH_SCRIPT, "vramgov.fish");

const struct usage COMPLETION_USAGE = {
    .synopsis = "bash|zsh|fish",
    .description =
        "Prints the script with which that shell completes commands, flags and the names "
        "of governed processes. To use it, put one of these in the shell's start-up "
        "file:\n"
        "\n"
        "  eval \"$(vramgov completion bash)\"\n"
        "  source <(vramgov completion zsh)      # after compinit\n"
        "  vramgov completion fish | source",
    .operands = OPERANDS_SHELL,
};

enum status completion_command(int count, char **arguments) {
    const char *shell = options_parse(count, arguments).operands[0];
    if (!shell)
        return complain_of_usage("completion", "completion needs a shell: bash, zsh or fish");
    const char *script = strcmp(shell, "bash") == 0   ? BASH_SCRIPT
                         : strcmp(shell, "zsh") == 0  ? ZSH_SCRIPT
                         : strcmp(shell, "fish") == 0 ? FISH_SCRIPT
                                                      : NULL;
    if (!script)
        return complain_of_usage(
            "completion", "there is no script for \"%s\", only for bash, zsh and fish", shell);
    fputs(script, stdout);
    return STATUS_OK;
}
