# Runs the tests that `make test` leaves out, and `make test` itself on Windows and macOS: each week,
# and when it is started by hand.
name: Slow tests

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: slow-tests

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One test builds the last release.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Keep Pyodide and the pretrained models between runs
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/webml
            ~/.cache/huggingface
          key: parts-${{ hashFiles('webml/cli/cache.py', 'webml/cli/pins.toml', 'webml/cli/precompile.*', '**/vendor/package-lock.json') }}
          restore-keys: parts-
      - uses: mamba-org/setup-micromamba@v2 # The tests of GGUF files get llama.cpp with it.
      # The runner's image has Chrome and Firefox, and make installs the Vulkan driver.
      - run: git clone --depth 1 https://github.com/pytorch/examples "$RUNNER_TEMP/examples"
      - run: WEBML_PYTORCH_EXAMPLES="$RUNNER_TEMP/examples" make test-slow
      - name: Keep the screenshots of pages that failed
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-results
          path: test-results
          if-no-files-found: ignore

  # The README's way to test, with no make. The runners' images have Chrome and Firefox.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      # These two run in the system's own text encoding, and the tests in UTF-8.
      - run: python tasks.py site
      - run: .venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/webml info --browser
      - run: python tasks.py test
        if: ${{ !cancelled() }}
      - name: Keep the screenshots of pages that failed
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-results-${{ matrix.system }}
          path: test-results
          if-no-files-found: ignore

  # The tests have only a stand-in for Pyodide's distribution. This job has no cache, so that it
  # fetches from the real one each time.
  distribution:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: pip install .
      - run: webml run --browser --torch tests/packages/real_distribution.py
