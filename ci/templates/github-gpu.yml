# Checks NCCL on a self-hosted runner with two GPUs. If the GPUs or NCCL are missing, it fails.
# Copy it to .github/workflows/, and list torch and shardcheck in your requirements.
# It does not run on pull requests, which would run strangers' code on your machine.
name: shardcheck on GPUs
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  check:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: .venv/bin/shardcheck doctor
      - run: >
          .venv/bin/shardcheck run suite.toml --ranks nccl --require 'nccl,cuda,world>=2,split'
          --github --out shardcheck --json shardcheck/report.json --html shardcheck/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shardcheck
          path: shardcheck
