"""The reports of the checkpoint commands: their shards, their size, and where they may go."""

import json
import resource
import shutil
import subprocess

import numpy as np
import pytest
from checking import SAMPLES, SHARDCHECK, shardcheck, write_arrays

RANDOM = np.random.default_rng(0)
ARRAYS = {f"w{i}": RANDOM.standard_normal(10 * i + 1) for i in range(7)}


def run(*words, **options):
    return subprocess.run([SHARDCHECK, *map(str, words)], capture_output=True, text=True, **options)


@pytest.fixture
def shards(tmp_path):
    def split(actual, count, *options, name="b"):
        sides = write_arrays(tmp_path / "a", ARRAYS), write_arrays(tmp_path / name, actual)
        reports = [tmp_path / f"{name}{''.join(options)}-{k}.json" for k in range(1, count + 1)]
        for k, report in enumerate(reports, 1):
            run("diff", *sides, "--shard", f"{k}/{count}", "--json", report, *options)
        return reports

    return split


@pytest.mark.parametrize("count", [1, 3, 12])
@pytest.mark.parametrize(
    "change", [{}, {"w2": -ARRAYS["w2"], "w5": 0 * ARRAYS["w5"], "x": ARRAYS["w0"]}]
)
def test_merged_shards_give_the_whole_diffs_report(shards, tmp_path, count, change):
    reports = shards({**ARRAYS, **change}, count)
    whole = shardcheck("diff", tmp_path / "a", tmp_path / "b")
    merged = shardcheck("merge", *reversed(reports))
    assert merged.code == whole.code == (1 if change else 0)
    for field in "verdict", "tensors", "bytes", "expected", "unchecked":
        assert merged.report[field] == whole.report[field]
    assert sorted(merged.report["findings"], key=str) == sorted(whole.report["findings"], key=str)
    shares = [json.loads(report.read_text())["bytes"] for report in reports]
    assert max(shares) - min(shares) <= ARRAYS["w6"].nbytes


def test_merge_takes_only_every_shard_of_one_comparison(shards):
    first, second = shards(ARRAYS, 2)
    lacking = shardcheck("merge", first)
    assert (lacking.code, lacking.report["unchecked"]) == (
        3,
        ["the report of shard 2/2 is missing"],
    )
    shardcheck("merge", first, second, second).refuses("again")
    shardcheck("merge", first, shards(ARRAYS, 2, name="c")[1]).refuses("other checkpoints")
    shardcheck("merge", first, shards(ARRAYS, 2, "--close")[1]).refuses("other options")
    before = first.rename(first.with_name("before.json"))
    shardcheck("merge", before, shards({**ARRAYS, "w0": -ARRAYS["w0"]}, 2)[1]).refuses("other")


def test_a_shard_that_failed_fails_the_merge(shards, tmp_path):
    first, second = shards(ARRAYS, 2)
    run("diff", tmp_path / "a", tmp_path / "gone", "--shard", "2/2", "--json", second)
    outcome = shardcheck("merge", first, second)
    assert outcome.code == 2 and "gone" in outcome.report["error"]


@pytest.mark.parametrize("field", ["checks", "findings", "unchecked", "cases"])
def test_merge_names_a_field_that_a_runs_report_lacks(tmp_path, field):
    report = shardcheck("run", tmp_path / "absent.py").report
    del report[field]
    (tmp_path / "report.json").write_text(json.dumps(report))
    named = "compared" if field == "cases" else field
    shardcheck("merge", tmp_path / "report.json").refuses(f'no "{named}" field')


def test_the_page_shows_the_first_thousand_findings(tmp_path):
    sides = [
        write_arrays(tmp_path / name, {f"w{i}": np.full(1, value) for i in range(1003)})
        for name, value in (("a", 1.0), ("b", 2.0))
    ]
    outcome = shardcheck("diff", *sides, "--html", tmp_path / "page", "--junit", tmp_path / "xml")
    page = (tmp_path / "page").read_text()
    assert page.count("<section") == 1000 and "has 3 more" in page and "1003 findings" in page
    assert (
        len(outcome.report["findings"]) == (tmp_path / "xml").read_text().count("<failure") == 1003
    )


@pytest.mark.parametrize(
    "command",
    [
        "run --json a.py b.py",
        "run b.py --junit b.py",
        "run b.py --html link",
        "run suite.toml --markdown known.txt",
        "run b.py --baseline report.json --json report.json",
        "replay --json case.json other.json",
        "merge report.json --json report.json",
        "diff --json model.pt model model",
        "diff model model --json model/model.safetensors.index.json",
        "diff zero zero --html zero/latest",
        "inspect zero/global_step2 --json zero/latest",
        "inspect model --json model/new.index.json",
        "consolidate model out --json model/config.json",
        "consolidate model out --json out/model.safetensors",
        "consolidate model out.pt --json ./out.pt",
    ],
)
def test_no_report_replaces_an_input(tmp_path, command):
    shutil.copytree(SAMPLES / "hf-safetensors-index/model", tmp_path / "model")
    shutil.copytree(SAMPLES / "deepspeed-zero1-w2/ckpt", tmp_path / "zero")
    shutil.copyfile(SAMPLES / "save-zip/model.pt", tmp_path / "model.pt")
    for name, text in {
        "a.py": "# mine",
        "b.py": "# mine",
        "suite.toml": 'format = 1\nknown = "known.txt"\n[[check]]\nsubjects = ["b.py"]',
        "known.txt": "format = 1",
        "case.json": '{"format": 1}',
        "report.json": '{"format": 1, "verdict": "agree"}',
        "model/config.json": "{}",
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("b.py")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    done = run(*command.split(), cwd=tmp_path)
    assert done.returncode == 2 and "a report would replace" in done.stderr
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_report_replaces_an_earlier_one_even_in_a_checkpoints_folder(tmp_path):
    folder = shutil.copytree(SAMPLES / "dcp/ckpt", tmp_path / "ckpt")
    reports = [f"--{form}={folder}/{form}" for form in ("json", "junit", "html", "markdown")]
    assert [run("inspect", folder, *reports).returncode for _ in range(2)] == [0, 0]


def limited(kind, limit):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (limit, limit))}


def test_a_lack_of_descriptors_is_a_message_and_hides_no_model(tmp_path):
    source = SAMPLES / "sentence-transformers/model"
    codes = set()
    for limit in range(4, 16):
        few = limited(resource.RLIMIT_NOFILE, limit)
        out = tmp_path / str(limit)
        done = run("consolidate", source, out, **few)
        codes.add(done.returncode)
        if done.returncode == 0:
            assert run("diff", source, out).returncode == 0
        else:
            assert "ulimit -n" in done.stdout + done.stderr and not out.exists()
    assert codes == {0, 3}


def test_a_lack_of_memory_is_a_message(tmp_path):
    sides = [
        write_arrays(tmp_path / name, {f"w{i}": np.full(1, value) for i in range(10_000)})
        for name, value in (("a", 1.0), ("b", 2.0))
    ]
    codes = set()
    for mebibytes in [*range(2, 40, 3), 256]:
        little = limited(resource.RLIMIT_DATA, mebibytes << 20)
        done = run("diff", *sides, "--json", tmp_path / "r", "--html", tmp_path / "page", **little)
        codes.add(done.returncode)
        assert done.returncode == 1 or "memory" in done.stdout + done.stderr, done.stderr
    assert codes == {1, 3}


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", "'a'", '"#"'])
def test_a_toml_key_of_50000_parts_is_a_message(tmp_path, line, part):
    (tmp_path / "suite.toml").write_text("format = 1\n" + line.format(".".join([part] * 50_000)))
    shardcheck("run", tmp_path / "suite.toml").refuses("suite.toml:2", "parts")
