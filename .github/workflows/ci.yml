name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      # The recorded streams are compared byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux'
        name: Install bubblewrap, and let it make user namespaces
        run: |
          sudo apt-get update && sudo apt-get install bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # On macOS this is where the sandbox-exec profile is tested.
      - run: python scripts/dev.py pytest --require-sandbox

  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python scripts/dev.py ruff check
      - run: python scripts/dev.py ruff format --check
      - name: Check types for each system
        run: |
          for platform in linux darwin win32; do
            python scripts/dev.py mypy --platform "$platform" aicli_core plugins/*/aicli_plugin_*
          done
