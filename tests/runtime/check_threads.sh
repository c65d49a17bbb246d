#!/usr/bin/env bash
# The tests of plans and engines that threads share, under ThreadSanitizer.
set -euo pipefail
if [[ ! -v FERRULE_TEST_FULL ]]; then
    echo "skipped: it needs a build of its own, so it runs under ./dev test --full"
    exit
fi
cmake --preset threads
cmake --build build/threads --target runtime_threads generate_generator
build/threads/tests/runtime_threads
build/threads/tests/generate_generator
