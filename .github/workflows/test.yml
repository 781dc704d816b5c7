# This workflow has not run yet. `make test-macos` checks it with actionlint.
name: test

on:
  push:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # which adds pipefail

jobs:
  ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: make -j4 test WERROR=1

  # These have a paravirtual GPU. It runs kernels, but has no residency sets, so the heartbeat's
  # tests are skipped. Every step after the build runs, whichever of the others fail.
  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-26]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Describe the machine
        run: |
          sw_vers
          csrutil status
          cc --version
      - name: Build
        id: build
        run: make -j3 all
      - name: Check the slices and the signature
        run: |
          lipo build/libvramgov.dylib -verify_arch arm64 arm64e x86_64
          codesign --verify build/libvramgov.dylib
      - name: Unit tests, and the hooks on Metal
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: make -j3 test
      - name: Real MLX under the ceiling, the idle trim and the limit
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: make test-mlx
      - name: Install with pip, and govern MLX from there
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          cd "$RUNNER_TEMP"
          venv/bin/pip install --require-hashes -r "$GITHUB_WORKSPACE/scripts/requirements/mlx-metal.lock"
          venv/bin/pip install "$GITHUB_WORKSPACE"
          venv/bin/vramgov run -- venv/bin/python -c 'import mlx.core as mx; print(mx.ones(9).sum())' 2>&1 | tee log
          grep 'governing Metal memory' log
          grep 'adapter: mlx' log
