#!/usr/bin/env bash
# Builds Ferrule on a Mac with Homebrew, and runs the C tests, with the GPU kernels' on Metal.
set -euo pipefail
cd "$(dirname "$0")/.."
brew install cmake ninja pkgconf cmocka jansson minizip libsndfile

# Homebrew lacks stb, which is one header.
stb=$PWD/build/stb
if [[ ! -f "$stb/stb.pc" ]]; then
    mkdir -p "$stb"
    curl --fail --location --output "$stb/stb_image.h" https://raw.githubusercontent.com/nothings/stb/master/stb_image.h
    cc -O2 -c -x c -DSTB_IMAGE_IMPLEMENTATION "$stb/stb_image.h" -o "$stb/stb.o"
    ar rcs "$stb/libstb.a" "$stb/stb.o"
    printf 'Name: stb\nDescription: stb_image\nVersion: 0\nCflags: -I%s\nLibs: -L%s -lstb\n' "$stb" "$stb" >"$stb/stb.pc"
fi

# As system headers, which -Werror leaves alone.
C_INCLUDE_PATH=$(brew --prefix)/include LIBRARY_PATH=$(brew --prefix)/lib
export C_INCLUDE_PATH LIBRARY_PATH PKG_CONFIG_PATH=$stb
cmake --preset release
cmake --build build/release
build/release/ferrule devices
ctest --test-dir build/release --output-on-failure --exclude-regex '^gpu_'
if build/release/ferrule devices --json | grep -q "metal:0"; then
    FERRULE_TEST_DEVICE=metal ctest --test-dir build/release --output-on-failure --tests-regex '^gpu_'
elif [[ -z "${CI:-}" ]]; then
    exit 1
else
    echo "skipped: this runner has no Metal GPU"
fi
