# Checks every pull request on CPU ranks, over two runners.
# Copy it to .github/workflows/, and list torch and shardcheck in your requirements.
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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: >
          shardcheck run suite.toml --shard ${{ matrix.shard }}/2 --require gloo,split --github
          --out shardcheck --json shardcheck/shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v4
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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shardcheck-*
          path: shards
      - run: shardcheck merge shards/*/shard-*.json --github --html report.html --junit report.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report.*
