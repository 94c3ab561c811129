#!/usr/bin/env bash
# Fuzzes the named targets, or all of them, for SECONDS_EACH (default 600). Needs `cargo install cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")"
targets=("$@")
[[ $# -gt 0 ]] || targets=(seal reply markers pack)
# The code under test is safe Rust, so a sanitizer would only slow it.
for target in "${targets[@]}"; do
    cargo fuzz run --sanitizer none "$target" -- -dict=markers.dict -len_control=0 -max_len=600 -timeout=10 \
        -max_total_time="${SECONDS_EACH:-600}"
done
