# Hunts for 20 minutes in torch's nightly, with new cases each night. Known bugs do not fail it.
# Copy it to .github/workflows/, and list numpy and safetensors in your requirements.
# Set the repository variable TORCH_NIGHTLY_INDEX to the index that PyTorch's install page gives
# for CPU nightlies.
# Put shardcheck's source in third_party/shardcheck, as a submodule or a copy.
name: shardcheck hunt on torch nightly
on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  hunt:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      INDEX: ${{ vars.TORCH_NIGHTLY_INDEX }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: third_party/shardcheck/ci/packages
      - run: pip install -r requirements.txt third_party/shardcheck/
      - run: pip install --pre --upgrade torch --index-url "${INDEX:?set TORCH_NIGHTLY_INDEX}"
      - run: >
          shardcheck hunt --time 1200 --seed "$GITHUB_RUN_NUMBER" --github
          --out shardcheck --json shardcheck/report.json --html shardcheck/report.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shardcheck
          path: shardcheck
