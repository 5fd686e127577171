name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    # The least Rust that Cargo.toml allows, on Debian 12: every nvcc under test takes its GCC, and
    # its Chromium is an ordinary package, where Ubuntu's is a snap.
    container: rust:1.95-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # .ci/install-tools needs pip, venv and micromamba, and installs the rest itself.
      - name: Install pip and venv
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends python3-pip python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Cache the tools
        uses: actions/cache@v5
        with:
          path: ~/.cache/warpsmith-ci
          key: tools-bookworm-${{ runner.arch }}-${{ hashFiles('.ci/install-tools') }}
      - uses: Swatinem/rust-cache@v2

      - run: .ci/run
