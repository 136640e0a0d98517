#!/bin/sh
# Runs a command with the libraries in $ROCM_PATH/lib, which include a newer C library.
#
# A C library works only with its own dynamic loader, and every program names the loader by a fixed
# path. So the new files are mounted over the system's, in a namespace that only the command and
# its children see.
set -eu
lib=$ROCM_PATH/lib

if [ "$1" != --in-namespace ]; then
    exec unshare --map-root-user --mount "$0" --in-namespace "$@"
fi
shift

for file in ld-linux-x86-64.so.2 libc.so.6 libm.so.6; do
    # Between these mounts, the system's loader and C library do not match.
    "$lib/ld-linux-x86-64.so.2" --library-path "$lib" \
        "$(command -v mount)" --bind "$lib/$file" "/lib/x86_64-linux-gnu/$file"
done
export LD_LIBRARY_PATH="$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$@"
