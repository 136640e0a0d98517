#!/usr/bin/env bash
# Runs $REAL_COMPILER, or replays an earlier run that had the same arguments and input.
#
# The key covers every input of IREE's compiler, so a change to trunnion's own stages recompiles
# exactly the models whose MLIR or flags it changes.
set -euo pipefail

# The limit is on CPU time, so that a busy machine gets the same results as an idle one.
ulimit -c 0 -t 120

for argument; do
    case $argument in
        # Only stdout and stderr can be replayed.
        -o | -o=* | --o=* | -*=/* | -*=./*) exec "$REAL_COMPILER" "$@" ;;
    esac
done

cache=$COMPILER_CACHE/iree-compile
mkdir -p "$cache"
draft=$(mktemp -d "$cache/draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT
cat >"$draft/stdin"
key=$(
    {
        # The pinned compiler's path changes with its version.
        echo "$REAL_COMPILER"
        for argument in "$@" "$draft/stdin"; do
            if [[ -f $argument ]]; then sha256sum <"$argument"; else printf '%s\0' "$argument"; fi
        done
    } | sha256sum
)
entry=$cache/${key:0:32}

if [[ ! -d $entry ]]; then
    status=0
    "$REAL_COMPILER" --mlir-disable-threading "$@" \
        <"$draft/stdin" >"$draft/stdout" 2>"$draft/stderr" || status=$?
    rm "$draft/stdin"
    echo $status >"$draft/status"
    # A run that a signal ended may have been interrupted, so it is not kept.
    if ((status > 1)) || ! mv -T "$draft" "$entry" 2>/dev/null; then entry=$draft; fi
fi
cat "$entry/stderr" >&2
cat "$entry/stdout"
exit "$(<"$entry/status")"
