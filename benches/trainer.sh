#!/usr/bin/env bash
# Times the trainer and then PyTorch on one SmolLM2 size (360M or 1.7B), with each one's peak memory.
set -euo pipefail
cd "$(dirname "$0")/.."
size=${1:-1.7B}
cargo build --release -p ltbd-cli -p ltbd-bench --features "${FEATURES:-}"
measured() { /usr/bin/time -f 'peak memory: %M KiB' "$@"; }
measured target/release/ltbd-bench trainer --model "smollm2-$size"
measured "${PYTHON:-python3}" benches/torch_peer.py "HuggingFaceTB/SmolLM2-$size-Instruct"
