# Completion of vramgov in bash. The command itself works out what fits.

# Fills COMPREPLY from lines on stdin, which may hold any text.
_vramgov_offer() {
    local word
    while IFS=$'\t' read -r word _; do
        printf -v word %q "${word#"$1"}"
        COMPREPLY+=("$word")
    done
}

_vramgov_offer_files() {
    compopt -o filenames 2>/dev/null
    local file
    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen "$1" -- "$2")
}

# $1 is the program's place among the words, and $2 is the word so far.
_vramgov_offer_program() {
    local start=$((COMP_CWORD - ${#words[@]} + 1 + $1))
    if (($1 == ${#words[@]} - 1)); then
        _vramgov_offer_files -c "$2"
    elif declare -F _command_offset >/dev/null && [[ ${COMP_WORDS[start]} == "${words[$1]}" ]]; then
        _command_offset "$start"
    else
        _vramgov_offer_files -f "$2"
    fi
}

_vramgov() {
    # Not COMP_WORDS, which bash also splits at = and :
    local line=${COMP_LINE:0:COMP_POINT} words kind place
    # shellcheck disable=SC2162 # a backslash joins words here
    read -a words <<<"$line"
    [[ $line == *[!\\][[:space:]] ]] && words+=("")
    local current=${words[${#words[@]} - 1]}
    COMPREPLY=()
    {
        read -r kind place
        case $kind in
        words) _vramgov_offer "$([[ $current == *[=:]* ]] && printf %s "${current%"$2"}")" ;;
        files) _vramgov_offer_files -f "$2" ;;
        folders) _vramgov_offer_files -d "$2" ;;
        program) _vramgov_offer_program "$place" "$2" ;;
        esac
    } < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}

complete -F _vramgov vramgov
