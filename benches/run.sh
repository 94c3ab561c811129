#!/usr/bin/env bash
# Builds the CLI and the benchmarks, and runs them. FEATURES=cuda selects a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release -p ltbd-cli -p ltbd-bench --features "${FEATURES:-}"
# The peer always asks for four threads; this keeps both sides to the cores that there are.
OMP_THREAD_LIMIT=$(getconf _NPROCESSORS_ONLN) exec target/release/ltbd-bench "$@"
