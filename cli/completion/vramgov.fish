# Completion of vramgov in fish. The command itself works out what fits.

function __vramgov_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l command (string replace -r '^~' -- $HOME $words[1])
    set -l lines ($command __complete $words[2..] "$current" 2>/dev/null)
    set -l value (string replace -r '^--[^=]*=' '' -- "$current")
    set -l flag (string match -r '^--[^=]*=' -- "$current")
    switch "$lines[1]"
        case words
            string join \n -- $lines[2..]
        case files
            string join \n -- "$flag"(__fish_complete_path "$value")
        case folders
            string join \n -- "$flag"(__fish_complete_directories "$value")
        case 'program *'
            set -l start (math 1 + (string split ' ' -- $lines[1])[2])
            complete --do-complete=(string join ' ' -- (string escape -- $words[$start..]) "$current")
    end
end

complete --command vramgov --no-files --keep-order --arguments '(__vramgov_complete)'
