# shellcheck shell=bash
# For ./dev: builds and tests for other platforms, each in build/PLATFORM. docs/platforms.md lists them.

EMSCRIPTEN_VERSION=3.1.58

# The first word of an entry.
os_release() {
    sed -n "s/^$1=\"\?\([A-Za-z]*\).*/\1/p" /etc/os-release
}

# Unpacks the system's source packages of the libraries that we link, under build/sources.
fetch_sources() {
    local top=$PWD/build/sources name package
    [[ ! -d $top ]] || return 0
    step "Fetching the sources of zlib, minizip, Jansson, stb and cmocka"
    rm -rf "$top.new"
    mkdir -p "$top.new/apt/lists/partial"
    # shellcheck disable=SC2016 # apt expands them
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' \
        "Origin: $(os_release NAME)" | sort -u >"$top.new/apt/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$top.new/apt/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::Lists=$top.new/apt/lists" -o "Dir::Cache=$top.new/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    for package in z:zlib1g-dev minizip:libminizip-dev jansson:libjansson-dev stb:libstb-dev cmocka:libcmocka-dev; do
        name=${package%:*}
        mkdir "$top.new/$name"
        (
            cd "$top.new/$name" || exit
            if ! "${apt[@]}" source "${package#*:}" >/dev/null; then
                echo "dev: the mirror lacks the latest source of ${package#*:}. This is the release's own, without later fixes" >&2
                "${apt[@]}" source "${package#*:}/$(os_release VERSION_CODENAME)" >/dev/null
            fi
            cp ./*/debian/copyright .
            rm -rf ./*/.pc
        )
    done
    rm -r "$top.new/apt"
    mv "$top.new" "$top"
}

# build_dependencies PLATFORM TOOLCHAIN: into build/PLATFORM/dependencies.
build_dependencies() {
    local prefix=$PWD/build/$1/dependencies
    [[ $prefix/notices -ot cmake/dependencies/CMakeLists.txt ]] || return 0
    fetch_sources
    cmake -S cmake/dependencies -B "$prefix/build" -G Ninja --toolchain "$2" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_C_FLAGS_RELEASE="-O2 ${3-}" -DSOURCES="$PWD/build/sources" --install-prefix "$prefix" >/dev/null
    cmake --build "$prefix/build" -- --quiet
    cmake --install "$prefix/build" >/dev/null
    touch "$prefix/notices"
}

# These make CMake look for headers and libraries among the platform's own alone.
search_flags() {
    printf '%s\n' "-DCMAKE_FIND_ROOT_PATH=$PWD/build/$1/dependencies" -DCMAKE_PREFIX_PATH=/ -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY}=ONLY
}

# The GPUs' headers are the same on every platform, so the host's serve. Its other headers must stay out of sight.
lend_gpu_headers() {
    local include=$PWD/build/$1/dependencies/include folders=("${CUDA_HOME:-/usr/local/cuda}/include/")
    ln -sfn /usr/include/CL "$include/CL"
    if [[ ! -f ${folders[0]}/cudnn.h ]]; then
        install_python_group cuda
        folders=("$PWD"/.venv/lib/python3*/site-packages/nvidia/{cu13,cudnn}/include/)
    fi
    find "${folders[@]}" -mindepth 1 -maxdepth 1 -exec ln -sfn -t "$include" {} +
}

# configure PLATFORM TOOLCHAIN [FLAG...]
configure() {
    local search
    mapfile -t search < <(search_flags "$1")
    cmake --preset release -B "build/$1" --toolchain "$2" --log-level=WARNING --no-warn-unused-cli "${search[@]}" "${@:3}" >/dev/null
}

# use_zig TRIPLE
use_zig() {
    ZIG=$(.venv/bin/python -c 'import ziglang; print(ziglang.__path__[0])')/zig
    export ZIG ZIG_TARGET=$1
}

NO_GPU=(-DFERRULE_{CUDA,OPENCL}"=OFF")

configure_wasm() {
    use_program emcc "emscripten=$EMSCRIPTEN_VERSION" || die "the WebAssembly build needs emcc on the PATH, or micromamba"
    local toolchain
    toolchain=$(em-config EMSCRIPTEN_ROOT)/cmake/Modules/Platform/Emscripten.cmake
    [[ -z $1 ]] || build_dependencies wasm "$toolchain" -pthread
    configure wasm "$toolchain" -DFERRULE_TESTS="${1:-OFF}" "${NO_GPU[@]}" -DFERRULE_{ZLIB,SAFETENSORS,COMMAND}=OFF \
        -DCMAKE_C_FLAGS_RELEASE=-Os
}

configure_windows() {
    export WINEPREFIX=$PWD/build/windows/wine WINEDEBUG=-all
    build_dependencies windows "$PWD/cmake/toolchains/windows.cmake"
    lend_gpu_headers windows
    configure windows cmake/toolchains/windows.cmake
}

configure_armv7() {
    build_dependencies armv7 "$PWD/cmake/toolchains/armv7.cmake"
    configure armv7 cmake/toolchains/armv7.cmake "${NO_GPU[@]}"
}

# Only for the kernels' tests, which load no file.
configure_arm64() {
    build_dependencies arm64 "$PWD/cmake/toolchains/arm64.cmake"
    configure arm64 cmake/toolchains/arm64.cmake "${NO_GPU[@]}" -DCMAKE_C_FLAGS_RELEASE='-O1 -Wno-maybe-uninitialized' \
        -DFERRULE_{COMMAND,ONNX,TENSORFLOW,TFLITE,NNEF,GGUF,SAFETENSORS}=OFF
}

configure_musl() {
    use_zig aarch64-linux-musl
    build_dependencies musl "$PWD/cmake/toolchains/zig.cmake"
    configure musl cmake/toolchains/zig.cmake "${NO_GPU[@]}"
}

# build_platform PLATFORM [ON]: with ON, its tests too.
build_platform() {
    setup build "$1"
    step "Building for $1"
    "configure_$1" "${2-}"
    local -A products=([wasm]="ferrule-single ferrule-threads" [windows]="ferrule ferrule_shared" [armv7]="ferrule ferrule_shared"
        [musl]=ferrule [arm64]="cpu_bands cpu_device cpu_products cpu_quantized cpu_regions cpu_searches cpu_sequences cpu_windows")
    local targets
    read -r -a targets <<<"${products[$1]}"
    [[ -z ${2-} || $1 == arm64 ]] || targets+=(portable_tests)
    cmake --build "build/$1" --target "${targets[@]}" -- --quiet
}

# Emulation is slow, so the property tests keep their usual samples in a full run too.
c_tests() {
    local only=.
    [[ $1 != arm64 ]] || only=^cpu_
    env -u FERRULE_TEST_FULL FERRULE_TEST_EMULATED=1 FERRULE_FUZZ_GRAPHS=60 ctest --test-dir "build/$1" -R "$only" \
        --parallel "$(nproc)" --output-on-failure --no-tests=error
}

test_platform() {
    command_build test
    build_platform "$1" ON
    step "C tests on $1"
    case $1 in
    arm64)
        QEMU_CPU=max,sve=off FERRULE_TEST_KERNELS=neon_i8mm c_tests arm64
        QEMU_CPU=neoverse-n1 FERRULE_TEST_KERNELS=neon_dot c_tests arm64
        QEMU_CPU=cortex-a53 FERRULE_TEST_KERNELS=neon c_tests arm64
        return
        ;;
    windows)
        # Without a server that stays, each program would start one.
        mkdir -p "$WINEPREFIX"
        wineserver --persistent=600 || true
        wineboot --init >/dev/null 2>&1
        ;;
    esac
    c_tests "$1"
    step "Models on $1"
    FERRULE_TEST_PLATFORM=$1 .venv/bin/python -m pytest --quiet --numprocesses "$(nproc)" tests/platforms
    [[ $1 != windows ]] || wineserver --kill
}

# For the limited API, Python's headers are the same on both processors. Debian's pyconfig.h only points to the real one.
lend_python_headers() {
    .venv/bin/python - "$1" <<'END'
import shutil, sys, sysconfig
from pathlib import Path

include = Path(sysconfig.get_path("include"))
shutil.copytree(include, sys.argv[1], dirs_exist_ok=True)
for real in include.parent.glob(f"{sysconfig.get_config_var('MULTIARCH')}/{include.name}/pyconfig.h"):
    shutil.copy(real, sys.argv[1])
END
}

# build_wheel PROCESSOR: into build/wheel.
build_wheel() {
    local name=wheel/$1 tag=manylinux_2_28_$1 toolchain=$PWD/cmake/toolchains/zig.cmake
    local top=$PWD/build/$name flags
    step "Building the wheel for $tag"
    use_zig "$1-linux-gnu.2.28"
    build_dependencies "$name" "$toolchain"
    lend_gpu_headers "$name"
    lend_python_headers "$top/dependencies/python"
    rm -rf "$top/notices" "$top"/*.whl build/wheel/*"$tag".whl
    cp -r "$top/dependencies/notices" "$top/notices"
    rm "$top/notices/cmocka.txt"
    cp "$(dirname "$ZIG")/LICENSE" "$top/notices/zig-compiler-rt.txt"
    mapfile -t flags < <(search_flags "$name")
    flags+=("-DCMAKE_TOOLCHAIN_FILE=$toolchain" "-DPython_INCLUDE_DIR=$top/dependencies/python" "-DFERRULE_NOTICES=$top/notices"
        "-DPython_NumPy_INCLUDE_DIR=$(.venv/bin/python -c 'import numpy; print(numpy.get_include())')")
    SKBUILD_CMAKE_ARGS=$(IFS=';' && echo "${flags[*]}") SKBUILD_BUILD_DIR=$top/build \
        .venv/bin/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$top" .
    .venv/bin/python -m wheel tags --remove --platform-tag "$tag" "$top"/*.whl >/dev/null
    # It must need no library beyond those of the tag, and no later glibc.
    .venv/bin/python -m auditwheel show "$top"/*.whl | tr '\n' ' ' | tee "$top/audit.txt" |
        grep -E "consistent with +the following platform tag: +\"manylinux_2_(17|2[0-8])_$1\"" >/dev/null || die "$(<"$top/audit.txt")"
    mv "$top"/*.whl build/wheel
    ls build/wheel/*"$tag".whl
}

build_wheels() {
    setup build wheel
    build_wheel x86_64
    build_wheel aarch64
}

test_wheels() {
    command_build test
    build_wheels
    step "The wheels"
    FERRULE_TEST_PLATFORM=wheel .venv/bin/python -m pytest --quiet tests/platforms
}

# A usual run has time for ARM's kernels and the 32-bit library. Each gets a process, since it sets its own variables.
test_other_platforms() {
    if [[ $(os_release ID) != debian || $(uname -m) != x86_64 ]]; then
        echo "skipped: the other platforms are built with Debian's tools and sources, on an x86-64 host"
        return
    fi
    local platform platforms=(arm64 armv7)
    [[ ! -v FERRULE_TEST_FULL ]] || platforms+=(musl windows wasm wheel)
    for platform in "${platforms[@]}"; do
        step "./dev test $platform"
        FERRULE_TEST_CASES=20 ./dev test "$platform"
    done
}
