#!/usr/bin/env bash
# Installs what building llama.cpp needs, or prints the command that would.
# With --tests, also Python, which runs the oracle for chat templates.
set -euo pipefail

has() { command -v "$1" >/dev/null; }

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
        [ -n "$(find /usr/lib /usr/lib64 /usr/local/lib -maxdepth 3 -name 'libclang*.so*' ! -name 'libclang-cpp*' -print -quit 2>/dev/null)" ]
}

has cargo || { echo "Rust is missing: install it from https://rustup.rs" >&2; exit 1; }
missing=()
for program in cmake c++ make; do has "$program" || missing+=("$program"); done
has_libclang || missing+=(libclang)
[ "${1:-}" != --tests ] || python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3-venv)
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=""
[ "$(id -u)" = 0 ] || as_root="sudo "
if has apt-get; then
    install="${as_root}apt-get update && ${as_root}apt-get install -y build-essential cmake libclang-dev python3-venv"
elif has dnf; then
    install="${as_root}dnf install -y gcc-c++ make cmake clang-devel python3"
elif has pacman; then
    install="${as_root}pacman -S --needed --noconfirm base-devel cmake clang python"
elif has brew; then
    install="brew install cmake python"
else
    echo "Missing: ${missing[*]}. Install them with your package manager, and run this again." >&2
    exit 1
fi

echo "Missing: ${missing[*]}. Running: $install" >&2
bash -c "$install" || { echo "That failed. Run it yourself, and then this again: $install" >&2; exit 1; }
