# Checks every pull request on CPU ranks, over two runners.
# Copy it to .github/workflows/, and list torch in your requirements.
# Put shardcheck's source in third_party/shardcheck, as a submodule or a copy.
name: shardcheck
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: third_party/shardcheck/ci/packages
      - run: pip install -r requirements.txt third_party/shardcheck/
      - run: >
          shardcheck run suite.toml --shard ${{ matrix.shard }}/2 --require gloo,split --github
          --out shardcheck --json shardcheck/shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shardcheck-${{ matrix.shard }}
          path: shardcheck
  # Make this job the required one: it also fails if a shard never reported.
  gate:
    needs: check
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: third_party/shardcheck/ci/packages
      - run: pip install -r requirements.txt third_party/shardcheck/
      - uses: actions/download-artifact@v8
        with:
          pattern: shardcheck-*
          path: shards
      - run: shardcheck merge shards/*/shard-*.json --github --html report.html --junit report.xml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report
          path: report.*
