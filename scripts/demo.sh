#!/usr/bin/env bash
# Runs examples/rag_guard.rs, after installing what the build needs. Arguments go to the example.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec cargo run --release --locked -p ltbd --example rag_guard -- "$@"
