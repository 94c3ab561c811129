name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # These flags replace the checkout's own, which suit only the machine that builds.
          - { os: ubuntu-22.04, name: linux-x86_64, cpu: x86-64-v3 }
          - { os: ubuntu-22.04, name: linux-x86_64-avx512, cpu: icelake-server }
          - { os: macos-14, name: macos-arm64, cpu: apple-m1 }
          - { os: windows-2022, name: windows-x86_64, cpu: x86-64-v3 }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      RUSTFLAGS: -C target-cpu=${{ matrix.cpu }}
      # With an explicit target, build scripts are not compiled with those flags.
      CARGO_BUILD_TARGET: host-tuple
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      - run: cargo install --locked --path cli --root dist
      - name: Answer a question
        if: matrix.cpu != 'icelake-server'
        run: echo 'The door of the shed is green.' | dist/bin/ltbd ask --model smollm2-135m 'What colour is the door?' | grep -i green
      - run: |
          cp README.md LICENSE-* dist/bin
          tar czf "ltbd-${{ matrix.name }}.tar.gz" -C dist/bin .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ltbd-*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum ltbd-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ltbd-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
