#!/usr/bin/env bash
# Runs every test, after installing what they need. The first run downloads SmolLM2-135M.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --tests
# Tests run side by side, and idle llama.cpp threads would otherwise spin against each other.
OMP_WAIT_POLICY=passive exec cargo test --workspace --locked "$@"
