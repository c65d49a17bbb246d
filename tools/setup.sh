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
        [[ $job == fuzz ]] || install_python_group "$job"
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
