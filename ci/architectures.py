"""Runs `shardcheck run hf:NAME` over many architectures, or only shrinks every model type."""

from __future__ import annotations

import collections
import importlib
import json
import os
import pathlib
import subprocess
import sys
import time
import warnings

ARCHITECTURES = {
    "decoder": "gpt2 llama mistral qwen3 gemma3_text phi3 mamba",
    "encoder": "bert modernbert albert",
    "encoder-decoder": "t5 bart",
    "vision": "vit resnet swin",
    "speech": "whisper wav2vec2",
    "mixture of experts": "mixtral deepseek_v3 gpt_oss",
    "vision-language": "clip llava qwen2_vl",
}
OUT = pathlib.Path(".shardcheck/architectures")


def check(name: str) -> bool:
    """Prints one row of a table. Returns whether the run came to a verdict."""
    out = OUT / name.replace("/", "-")
    out.mkdir(parents=True, exist_ok=True)
    report = out / "report.json"
    command = [os.environ.get("SHARDCHECK", ".venv/bin/shardcheck"), "run", f"hf:{name}"]
    command += ["--python", sys.executable, "--out", str(out), "--json", str(report)]
    start, before = time.monotonic(), os.times()
    with open(out / "log.txt", "w") as log:
        code = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    wall, after = time.monotonic() - start, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    result = json.loads(report.read_text())
    found = ", ".join(f"{f['subject']} {f['property']}" for f in result["findings"])
    row = f"| {name} | {code} | {result['cases']['compared']} | {wall:.0f} | {cpu:.0f} | {found} |"
    print(row, flush=True)
    return code in (0, 1)


def shrink_every_type() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    from shardcheck.errors import BadTarget, TargetUnavailable
    from shardcheck.hf.models import read_architecture
    from shardcheck.hf.shrink import Fitness, Shrinker
    from shardcheck.hf.sizes import Proportions

    counts: collections.Counter[str] = collections.Counter()
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    for name in sorted(auto.MODEL_MAPPING_NAMES):
        try:
            full = read_architecture(name)
            shrunk = Shrinker(full.build, full.values, full.whole).shrink(Proportions())
            outcome, detail = shrunk.fitness.name, f"{shrunk.elements:,} values; {shrunk.obstacle}"
        except (BadTarget, TargetUnavailable) as error:
            outcome, detail = type(error).__name__, str(error)
        counts[outcome] += 1
        if outcome != Fitness.RUNS.name:
            print(f"{name}: {outcome}: {detail}", flush=True)
    print(dict(counts), f"in {time.process_time():.0f} CPU seconds")


def main() -> int:
    if sys.argv[1:] == ["--shrink"]:
        shrink_every_type()
        return 0
    print("| Model | Exit | Cases | Wall s | CPU s | Findings |\n|---|---|---|---|---|---|")
    verdicts = [check(name) for name in sys.argv[1:] or " ".join(ARCHITECTURES.values()).split()]
    print(f"Logs, reports and repro scripts are in {OUT}.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
