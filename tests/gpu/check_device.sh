#!/usr/bin/env bash
# Without an OpenCL device the GPU layer's tests skip, and a run would pass with that layer untested.
set -euo pipefail
if ! command -v apt-get >/dev/null; then
    echo "skipped: only on a system with apt does ./dev install an OpenCL device"
    exit
fi
build/release/ferrule devices --json | python -c '
import json, sys
reasons = [device["reason"] for device in json.load(sys.stdin)["missing"] if device["name"] == "opencl"]
sys.exit(reasons[0] if reasons else 0)'
