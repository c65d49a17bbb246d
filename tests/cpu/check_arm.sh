#!/usr/bin/env bash
# Cross-compiles for ARM and tests under qemu-user: the CPU's kernels on 64-bit cores with and without the dot product,
# and the whole library on a 32-bit one.
set -euo pipefail
top=$PWD/build/arm
full=${FERRULE_TEST_FULL-}
unset FERRULE_TEST_FULL
export FERRULE_TEST_EMULATED=1 FERRULE_FUZZ_GRAPHS=60

# Unpacks Debian's cmocka and zlib for an architecture under build/, and leaves the system's packages alone.
fetch_libraries() {
    local root=$top/$1-root
    [[ ! -d "$root" ]] || return 0
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State::Lists=$root.new/lists"
        -o "Dir::Cache=$root.new" -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$root.new/lists/partial"
    (cd "$root.new" && "${apt[@]}" update && "${apt[@]}" download libcmocka0 libcmocka-dev zlib1g zlib1g-dev)
    for package in "$root.new"/*.deb; do
        dpkg-deb --extract "$package" "$root.new/files"
    done
    mv "$root.new/files" "$root"
    rm -r "$root.new"
}

# build DEBIAN_ARCHITECTURE TRIPLE PROGRAM...
build() {
    local root=$top/$1-root loaders=()
    [[ $1 != arm64 ]] || loaders=(-DFERRULE_{ONNX,TENSORFLOW,TFLITE,NNEF}"=OFF") # the kernels' tests load no file
    cmake -S . -B "$top/$1" -G Ninja --log-level=WARNING -DFERRULE_TESTS=ON -DFERRULE_COMMAND=OFF -DFERRULE_CUDA=OFF -DFERRULE_OPENCL=OFF "${loaders[@]}" \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="${2%%-*}" -DCMAKE_C_COMPILER="$2-gcc" \
        -DCMAKE_C_FLAGS_RELEASE='-O1 -Wno-maybe-uninitialized' -DCMAKE_FIND_ROOT_PATH="$root" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
        -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_C_STANDARD_INCLUDE_DIRECTORIES="$root/usr/include" >/dev/null
    cmake --build "$top/$1" --target "${@:3}" -- --quiet
}

# emulate DEBIAN_ARCHITECTURE TRIPLE CORE PROGRAM...
emulate() {
    echo "$3: ${*:4}"
    local root=$top/$1-root
    # shellcheck disable=SC2016 # the inner shell expands them
    printf '%s\n' "${@:4}" | xargs -P "$(nproc)" -I{} bash -c 'log=$("$@" 2>&1) || { echo "$log"; exit 1; }' - \
        "qemu-${2%%-*}" -cpu "$3" -L "/usr/$2" -E "LD_LIBRARY_PATH=$root/usr/lib/$2:$root/lib/$2" "$top/$1/tests/{}"
}

programs() {
    find tests -name 'test_*.c' | sed -E 's|^tests/||; s|test_(.*)\.c$|\1|; s|/|_|g' | sort
}

if ! grep -qx ID=debian /etc/os-release || [[ "$(uname -m)" != x86_64 ]]; then
    echo "skipped: the ARM checks take their libraries from Debian's archive, on an x86-64 host"
    exit 0
fi
fetch_libraries arm64
fetch_libraries armhf

mapfile -t kernel_tests < <(programs | grep ^cpu_)
build arm64 aarch64-linux-gnu "${kernel_tests[@]}"
FERRULE_TEST_KERNELS=neon_dot emulate arm64 aarch64-linux-gnu neoverse-n1 "${kernel_tests[@]}"
FERRULE_TEST_KERNELS=neon emulate arm64 aarch64-linux-gnu cortex-a53 "${kernel_tests[@]}"

# The programs that emulation slows the most wait for a full run. All keep their usual samples.
left_out='gpu_|cuda_|metal_'
[[ -n "$full" ]] || left_out+='|pulse_|llm_|nnef_robustness|runtime_memory|runtime_threads'
mapfile -t library_tests < <(programs | grep -Ev "^($left_out)")
build armhf arm-linux-gnueabihf "${library_tests[@]}"
emulate armhf arm-linux-gnueabihf cortex-a7 "${library_tests[@]}"
