# shellcheck shell=bash
# For ./dev: installs the Debian packages and the Python dependency groups of a job, unless they are there.

die() {
    echo "dev: $*" >&2
    exit 1
}

debian_packages() {
    case "$1" in
    build) echo gcc libc6-dev cmake ninja-build pkg-config python3-dev python3-venv zlib1g-dev libminizip-dev \
        libjansson-dev libstb-dev libcmocka-dev opencl-c-headers ;;
    test) echo git ocl-icd-libopencl1 pocl-opencl-icd && sed 's/#.*//' tests/**/packages.txt /dev/null ;;
    fuzz) echo clang-14 libclang-rt-14-dev llvm-14 ;;
    wasm) echo chromium ;;
    windows) echo dpkg-dev gcc-mingw-w64-x86-64-win32 wine wine64 ;;
    armv7) echo dpkg-dev gcc-arm-linux-gnueabihf libc6-dev-armhf-cross qemu-user ;;
    arm64) echo dpkg-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    musl | wheel) echo dpkg-dev binutils-aarch64-linux-gnu binutils-x86-64-linux-gnu libc6-arm64-cross qemu-user ;;
    lint) echo git clang-format-14 clang-tidy-14 shellcheck ;;
    esac
}

install_debian_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "dev: this system has no apt, so see that it has its own form of: $*" >&2
        return
    fi
    local missing=() as_root=(env DEBIAN_FRONTEND=noninteractive) package
    for package in "$@"; do
        [[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" == installed* ]] || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    step "Installing ${missing[*]}"
    [[ $EUID -eq 0 ]] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
}

# A group of pyproject.toml. It is installed again whenever that file changes.
install_python_group() {
    local stamp=".venv/installed-$1.toml"
    cmp -s pyproject.toml "$stamp" && return
    step "Installing the Python packages for: $1"
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    .venv/bin/python -m pip install --quiet 'pip>=25.1'
    .venv/bin/python -m pip install --quiet --group "$1"
    cp pyproject.toml "$stamp"
}

# use_program NAME PACKAGE: the one on the PATH, or else conda-forge's, in build/programs. It fails without micromamba.
use_program() {
    local own=$PWD/build/programs/$1
    command -v "$1" >/dev/null && return
    if [[ ! -x $own/bin/$1 ]]; then
        command -v micromamba >/dev/null || return
        step "Installing $2"
        micromamba create --yes --quiet --prefix "$own" --channel conda-forge "$2" || return
    fi
    PATH=$own/bin:$PATH
}

# With NVIDIA's driver but no toolkit, the headers and libraries come from NVIDIA's wheels.
needs_cuda_wheels() {
    command -v nvidia-smi >/dev/null && [[ ! -f "${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h" ]]
}

setup() {
    local job packages=()
    for job in "$@"; do
        read -r -d '' -a packages < <(echo "${packages[*]}" && debian_packages "$job") || true
    done
    install_debian_packages "${packages[@]}"
    for job in "$@"; do
        ! grep -q "^$job = " <(sed -n '/^\[dependency-groups/,/^\[tool/p' pyproject.toml) || install_python_group "$job"
    done
    if needs_cuda_wheels; then
        install_python_group cuda
    fi
}

link_build_into_venv() {
    local site
    site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    echo "$PWD/build/release/python" >"$site/ferrule.pth"
    ln -sf "$PWD/build/release/ferrule" .venv/bin/ferrule
}
