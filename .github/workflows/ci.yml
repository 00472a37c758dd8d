name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      # A cache would hold a second copy of torch's CUDA wheels, and is lost with the runner.
      PIP_NO_CACHE_DIR: "1"
    steps:
      # The environments take about 9 GB and the tests export large models, but a hosted runner
      # guarantees only 14 GB.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet

      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version

      # This only puts micromamba on the PATH. The Makefile creates the environments.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none

      - run: .ci/run
