#!/bin/sh
# Holds shared libraries against the descriptions of their ABIs in this folder, or renews those.
#
#     tests/compat/abi.sh check|renew LIBRARY.so...
set -eu

here=$(cd "$(dirname "$0")" && pwd)
top=$here/../..

fail() {
    echo "$0: $1" >&2
    exit 1
}

# Only what the installed headers define, and nothing of the machine that built it.
describe() {
    readelf -S "$1" | grep -q debug_info || fail "$1 has no debugging information; build with -g"
    abidw --headers-dir "$top/abi/mesh" --headers-dir "$top/worker-sdk/mesh" \
        --headers-dir "$top/client-sdk/mesh" --drop-private-types --exported-interfaces-only \
        --drop-undefined-syms --no-architecture --no-corpus-path --no-comp-dir-path \
        --no-elf-needed --no-show-locs --short-locs --no-parameter-names --type-id-style hash "$1"
}

# The library owns every mesh_reply, so that may grow at its end. abidiff's own rule for this would
# hide any other change to the struct as well.
without_new_reply_members() {
    awk -F "'" -v OFS="'" '
        /<class-decl name=.mesh_reply. size/ { if (NR == FNR) size = $4; else inside = 1 }
        NR == FNR { next }
        inside && /<class-decl/ && $4 > size { $4 = size }
        inside && /<data-member/ { new = $4 >= size }
        /<\/class-decl>/ { inside = new = 0 }
        !new' "$stored" -
}

check() {
    echo "$description" | without_new_reply_members >"$built"
    abidiff --no-default-suppression --no-added-syms "$stored" "$built" ||
        fail "this change to $name would break programs that are built already"
    echo "$name keeps its ABI."
}

case ${1-} in
check | renew) action=$1 ;;
*) fail 'usage: abi.sh check|renew LIBRARY.so...' ;;
esac
shift
command -v abidw >/dev/null || fail 'abidw is missing (Debian: abigail-tools)'
built=$(mktemp)
trap 'rm -f "$built"' EXIT

for library; do
    name=$(basename "$library" .so)
    stored=$here/$name.abi
    description=$(describe "$library")
    if [ "$action" = check ]; then
        check
    else
        echo "$description" >"$stored"
    fi
done
