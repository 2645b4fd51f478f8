"""ci/chaos must notice what it promises to notice. The soak itself takes half an hour."""

import json
import subprocess
import sys

from driving import ROOT


def test_a_command_that_leaves_things_behind_or_cries_hang_fails_the_soak(tmp_path):
    hang = {"kind": "hang", "message": "rank 0 waits"}
    report = {"cases": {"compared": 1}, "findings": [hang], "known": [], "checks": []}
    command = tmp_path / "careless"
    lines = ["sleep 600 &", 'touch "$TMPDIR/draft"', f"echo '{json.dumps(report)}' >report.json"]
    command.write_text("\n".join(["#!/bin/sh", *lines]))
    command.chmod(0o755)
    soak = subprocess.run(
        [sys.executable, ROOT / "ci/chaos.py", "--minutes", "0", "--out", tmp_path],
        env={"SHARDCHECK": str(command)},
        capture_output=True,
        text=True,
    )
    assert soak.returncode == 1, soak
    for fault in ("a process was left", "draft was left", "a false finding, hang"):
        assert fault in soak.stdout, soak
