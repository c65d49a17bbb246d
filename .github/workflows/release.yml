# Builds and tests on each system, and keeps the packages as artifacts. This has not yet been run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: "", products: build/release/ferrule }
          - { platform: wheel, products: build/wheel/*.whl }
          - { platform: musl, products: build/musl/ferrule }
          - { platform: armv7, products: build/armv7/ferrule }
          - platform: wasm
            products: |
              build/wasm/*.*js
              build/wasm/*.wasm
              build/wasm/*.d.mts
              build/wasm/package.json
              build/wasm/LICENSE
              build/wasm/notices
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.platform == 'wasm'
      - run: ./dev test ${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: ferrule-${{ matrix.platform || 'linux-x86_64' }}
          path: ${{ matrix.products }}

  macos:
    runs-on: macos-14
    steps:
      - uses: actions/checkout@v4
      - run: brew install cmocka jansson minizip ninja
      - run: cmake --preset release -DFERRULE_COMMAND=OFF
      - run: cmake --build build/release --target ferrule_shared ferrule_static portable_tests
      - run: ctest --test-dir build/release --output-on-failure --no-tests=error --label-regex portable
      - run: cmake --install build/release --prefix package
      - uses: actions/upload-artifact@v4
        with:
          name: ferrule-macos-arm64
          path: package

  windows:
    runs-on: windows-latest
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: gcc:p cmake:p ninja:p cmocka:p jansson:p minizip:p zlib:p opencl-headers:p
      - run: cmake --preset release -DFERRULE_COMMAND=OFF -DZLIB_USE_STATIC_LIBS=ON -DFERRULE_ZIP=OFF
      - run: cmake --build build/release --target ferrule_shared ferrule_static portable_tests
      - run: ctest --test-dir build/release --output-on-failure --no-tests=error --label-regex portable
      - run: cmake --install build/release --prefix package
      - uses: actions/upload-artifact@v4
        with:
          name: ferrule-windows-x86_64
          path: package
