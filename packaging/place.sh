#!/bin/sh
# Puts files under a prefix, or takes them away again. The Makefile has the list.
#
#     place.sh install|uninstall DESTDIR PREFIX SOURCE:FOLDER...
set -eu
umask 022

action=$1 prefix=$3 root=$2$3
shift 3

# The folders that install had to make. Uninstall removes those, and none that was there before.
record=$root/lib/vramgov/folders.txt

make_folder() {
    [ ! -d "$root/$1" ] || return 0
    if [ -n "$1" ]; then
        case $1 in
        */*) make_folder "${1%/*}" ;;
        *) make_folder "" ;;
        esac
    fi
    mkdir -p -- "$root/$1"
    made="$made/$1
"
}

# Writing over a file would change the code under a running server. After a rename, the server
# keeps the old file, and one that starts meanwhile gets the whole of either.
install_file() {
    draft=$root/$2.new
    case $2 in
    bin/*) mode=755 ;;
    *) mode=644 ;;
    esac
    trap 'rm -f -- "$draft"' EXIT
    install -m "$mode" -- "$1" "$draft"
    mv -f -- "$draft" "$root/$2"
    echo "  install $root/$2"
}

uninstall_file() {
    [ -e "$root/$2" ] || return 0
    rm -f -- "$root/$2"
    echo "  remove $root/$2"
}

remove_empty_folders() {
    [ -e "$record" ] || return 0
    deepest_first=$(LC_ALL=C sort -ru -- "$record")
    rm -f -- "$record"
    for folder in $deepest_first; do
        rmdir -- "$root$folder" 2>/dev/null || true
    done
}

case $prefix in
/*) ;;
*)
    echo "make $action: PREFIX must be an absolute path, and is '$prefix'" >&2
    exit 2
    ;;
esac

for entry; do
    source=${entry%:*} folder=${entry##*:} name=${source##*/}
    if [ "$action" = install ]; then
        made=
        make_folder "$folder"
        printf %s "$made" >>"$record"
    fi
    # bash looks for a completion under the command's own name.
    "${action}_file" "$source" "$folder/${name%.bash}"
done
[ "$action" = install ] || remove_empty_folders
