#!/usr/bin/env bash
# The tests of plans that threads share, under ThreadSanitizer.
set -euo pipefail
if [[ ! -v FERRULE_TEST_FULL ]]; then
    echo "skipped: it needs a build of its own, so it runs under ./dev test --full"
    exit
fi
cmake --preset threads
cmake --build build/threads --target runtime_threads
build/threads/tests/runtime_threads
