#!/usr/bin/env bash
# Installs the last commit as users do, from git and from packaged crates, and runs it outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# One build folder serves all four builds. They are debug builds, in which llama.cpp is still optimised.
export CARGO_PROFILE_DEV_DEBUG=false
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target/install}

cargo package --workspace --exclude ltbd-bench --exclude ltbd-conformance --exclude ltbd-fuzz --no-verify
cd "$work"
patches=()
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    tar xzf "$crate"
    folder=$(basename "$crate" .crate)
    mv "$folder" "${folder%-*}"
    patches+=(--config "patch.crates-io.${folder%-*}.path='$work/${folder%-*}'")
done

answers() { grep -i green; }
check_cli() {
    cargo install --quiet --debug --force --root "$work" "$@"
    echo 'The door of the shed is green.' | bin/ltbd ask --model smollm2-135m 'What colour is the door?' | answers
}
check_library() {
    rm -rf host && cargo new --quiet --vcs none host && cp "$checkout/examples/beside_llama_cpp.rs" host/src/main.rs
    cp "$checkout/Cargo.lock" host
    printf '%s\n' "ltbd = $1" 'llama-cpp-2 = { version = "0.1", default-features = false }' \
        'tokio = { version = "1", features = ["macros"] }' >>host/Cargo.toml
    for order in host-first guard-first; do
        cargo run --quiet --manifest-path host/Cargo.toml -- $order 2>"$work/log" | answers || { cat "$work/log"; exit 1; }
    done
}

check_cli --locked --git "file://$checkout" ltbd-cli
check_cli --path ltbd-cli "${patches[@]}"
check_library "{ git = 'file://$checkout' }"
check_library "{ path = '../ltbd' }"
