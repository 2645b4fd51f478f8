# Checks NCCL on a self-hosted runner with two GPUs. If the GPUs or NCCL are missing, it fails.
# Copy it to .github/workflows/, and list torch in your requirements.
# The runner needs the label gpu, and the packages that third_party/shardcheck/ci/packages installs.
# It does not run on pull requests, which would run strangers' code on your machine.
# Put shardcheck's source in third_party/shardcheck, as a submodule or a copy.
name: shardcheck on GPUs
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  check:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt third_party/shardcheck/
      - run: .venv/bin/shardcheck doctor
      - run: >
          .venv/bin/shardcheck run suite.toml --ranks nccl --require 'nccl,cuda,world>=2,split'
          --github --out shardcheck --json shardcheck/report.json --html shardcheck/report.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shardcheck
          path: shardcheck
