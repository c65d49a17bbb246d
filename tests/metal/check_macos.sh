#!/usr/bin/env bash
# Cross-links the library, with its Metal driver, for both kinds of Mac. Nothing is run.
set -euo pipefail
top=$PWD/build/macos
mkdir -p "$top/zlib"
for header in zlib.h zconf.h; do
    ln -sf "/usr/include/$header" "$top/zlib/$header"
done
# zig carries macOS's C library but not its zlib, so a library with the same names stands in.
nm -D --defined-only "$(cc -print-file-name=libz.so)" |
    awk '$2 == "T" { sub(/@.*/, "", $3); print "void " $3 "(void) {}" }' >"$top/zlib/names.c"

zig=$(python -c 'import ziglang; print(ziglang.__path__[0])')/zig
for processor in aarch64 x86_64; do
    compiler=$top/cc-$processor
    flags="-target $processor-macos -fno-sanitize=undefined -g0"
    [[ $processor != x86_64 ]] || flags+=" -mevex512" # Apple's clang has it with -mavx512f, and zig's does not
    printf '#!/bin/sh\nexec "%s" cc %s "$@"\n' "$zig" "$flags" >"$compiler"
    chmod +x "$compiler"
    "$compiler" -shared "$top/zlib/names.c" -o "$top/zlib/libz-$processor.dylib"
    cmake -S . -B "$top/$processor" -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Darwin \
        -DCMAKE_SYSTEM_PROCESSOR="$processor" -DCMAKE_C_COMPILER="$compiler" -DCMAKE_C_FLAGS_RELEASE='-O0 -Werror' \
        -DCMAKE_INSTALL_NAME_TOOL=true -DFERRULE_COMMAND=OFF -DFERRULE_CUDA=OFF -DFERRULE_OPENCL=OFF \
        -DZLIB_INCLUDE_DIR="$top/zlib" -DZLIB_LIBRARY="$top/zlib/libz-$processor.dylib" >/dev/null
    cmake --build "$top/$processor" --target ferrule_shared -- --quiet -k 0
    grep -q MTLCreateSystemDefaultDevice "$top/$processor/libferrule.dylib"
    echo "$processor: linked"
done
