name: test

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
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.11"
      # The tests install the software GPUs from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Set up the tools
        run: |
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
          rustup toolchain install stable --profile minimal --component clippy,rustfmt
          rustup default stable
      # Entries inside this directory are named by a hash of their inputs, so an old copy is safe to
      # restore. The Python environment links to its interpreter, so the key includes that version.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/trunnion
          key: tools-${{ steps.python.outputs.python-version }}-${{ hashFiles('scripts/**', 'xtask/src/env/**') }}
          restore-keys: tools-${{ steps.python.outputs.python-version }}-
      - run: .ci/run
