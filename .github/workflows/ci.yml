name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      # The oldest Node that ckptop supports. The script installs the newest itself.
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Cache the frameworks
        uses: actions/cache@v4
        with:
          path: ~/.cache/ckptop
          key: frameworks-${{ hashFiles('test/interop/requirements.txt', 'test/*/environment.js', 'test/native/releases.py') }}
      - run: .ci/run
