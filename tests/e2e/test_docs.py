"""The manual's examples run, its links lead somewhere, and it leaves out no part of the interface.

A Python block is run if its first line is a comment with a file's name. Starting torch costs
seconds, so the blocks that need nothing else share one run.
"""

import ast
import dataclasses
import functools
import re
import shlex
import subprocess
import sys

import pytest
from driving import ROOT, SHARDCHECK

import shardcheck as sc

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
SAMPLE = ROOT / "tests/checkpoints/samples/hf-safetensors-index"
NEED_NO_TORCH = ("inspect", "diff", "consolidate", "init", "completion")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def whole_files(page):
    """The page's Python blocks that name their file, as (name, text)."""
    named = [(re.match(r"# (\w+\.py)\n", text), text) for text in blocks(page, "python")]
    return [(match[1], text) for match, text in named if match]


def needs_only_torch(text):
    return set(re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE)) <= {"shardcheck", "torch"}


def command_lines(page):
    """The words after each `shardcheck`, in shell blocks, at prompts and in inline code."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "", "text")), re.MULTILINE)
    lines += re.findall(r"`(shardcheck [^`]*)`", prose(page))
    starts = re.compile(r"(?:^|[\s/(])shardcheck (?=[a-z-])([^&)]*)")
    return [shlex.split(rest, comments=True) for line in lines for rest in starts.findall(line)]


@functools.lru_cache(None)
def help_of(*command):
    return subprocess.check_output([SHARDCHECK, *command, "--help"], text=True)


def subcommands(*command):
    listing = help_of(*command).partition("Subcommands:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  ([a-z]+) ", listing, re.MULTILINE)


def flags_of(*command):
    declarations = re.findall(r"^  (-\S+)", help_of(*command), re.MULTILINE)
    return set(FLAG.findall(" ".join(declarations)))


def all_commands(*command):
    return [
        command,
        *(one for name in subcommands(*command) for one in all_commands(*command, name)),
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    table = README.read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in table] == []


@each_page
def test_command_lines_use_real_commands_and_flags(page):
    for words in command_lines(page):
        command = []
        for word in words:
            if word.startswith("-") or not subcommands(*command):
                break
            assert word in subcommands(*command), words
            command.append(word)
        used = {match[0] for match in map(FLAG.match, words) if match}
        assert used <= flags_of(*command), words


@each_page
def test_python_blocks_use_real_arguments(page):
    for text in blocks(page, "python"):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "subject":
                assert {keyword.arg for keyword in node.keywords} <= {None, *subject_arguments()}


def subject_arguments():
    return ["stack", *(field.name for field in dataclasses.fields(sc.Subject)[1:])]


def unmentioned(words, *names):
    text = " ".join((ROOT / "docs" / name).read_text() for name in names)
    return sorted(word for word in words if not re.search(rf"[` ]{word}[` =]", text))


def test_every_command_and_flag_is_documented():
    commands = all_commands()
    assert ("golden", "record") in commands
    assert (
        unmentioned({" ".join(command) for command in commands[1:]}, "reference/commands.md") == []
    )
    flags = set().union(*(flags_of(*command) for command in commands))
    assert (
        unmentioned(flags, "reference/commands.md", "guide/checkpoints.md", "guide/bisect.md") == []
    )


def test_every_argument_recipe_and_option_is_documented():
    assert unmentioned(subject_arguments(), "guide/subjects.md") == []
    names = (ROOT / "harness/protocol/names.cc").read_text()
    recipes = re.findall(r'"(\w+)"', names.partition("ShardingRecipes")[2].partition("}")[0])
    assert "fsdp2" in recipes and unmentioned(recipes, "guide/subjects.md") == []
    table = (ROOT / "properties/plan/options.cc").read_text().partition("OptionValues")[2]
    options = re.findall(r'"(\w+)"', table.partition("}();")[0])
    assert "saved_world" in options and unmentioned(options, "reference/properties.md") == []


def test_subjects_pass(driver):
    gathered = []
    for page in PAGES:
        for index, (name, text) in enumerate(whole_files(page)):
            if needs_only_torch(text) and not name.startswith("test_"):
                module = f"{page.stem.replace('-', '_')}_{index}"
                (driver.folder / f"{module}.py").write_text(text)
                for subject in re.findall(r"^@sc\.subject.*?^def (\w+)", text, re.M | re.DOTALL):
                    gathered.append(f"from {module} import {subject} as {module}_{subject}")
    (driver.folder / "gathered.py").write_text("\n".join(gathered))
    result = driver.run("run", "gathered.py", "--cases", 3, "--world", 2)
    assert result.code == 0, result
    compared = {check["property"] for check in result.report["checks"] if check["cases"]["split"]}
    assert {"load", "reshard", "output"} <= compared, result


def test_the_readme_shows_a_real_failure(driver):
    ((name, text),) = whole_files(README)
    (driver.folder / name).write_text(text)
    python = ROOT / ".venv-torchtune/bin/python"
    result = driver.run("run", name, "--property", "resize", "--cases", 10, "--python", python)
    shown = blocks(README, "text")[0]
    labels = "FAIL [^:]*:|  (?:smallest case|embedding|cause|fault) .*"
    lines = re.findall(f"^(?:{labels})", shown, re.MULTILINE)
    assert len(lines) == 5
    assert [line for line in lines if line not in result.out] == [], result


def test_the_pytest_example_passes(driver):
    ((name, text),) = whole_files(ROOT / "docs/guide/ci.md")
    (driver.folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", name]
    subprocess.run(command, cwd=driver.folder, env=driver.environment, check=True)


@each_page
def test_toml_blocks_are_accepted(driver, page):
    """A file that parses gets as far as the interpreter, which here does not exist."""
    (driver.folder / "subjects.py").touch()
    (driver.folder / "golden").mkdir()
    for text in blocks(page, "toml"):
        (driver.folder / "block.toml").write_text(text)
        words = ["subjects.py", "--known", "block.toml"] if "[[bug" in text else ["block.toml"]
        result = driver.run("run", *words, "--python", "no-such-python")
        assert "no-such-python" in result.err and "block.toml" not in result.err, result


@each_page
def test_commands_that_need_no_torch_run(driver, page):
    """Every checkpoint that a line names is the same sample, under `model.` if it is a step's."""
    folder = driver.folder
    (folder / "model.safetensors").symlink_to(SAMPLE / "expected.safetensors")
    (folder / "base-model").mkdir()
    (folder / "base-model/config.json").write_text("{}")
    shown = "".join(blocks(page, "sh"))
    for step in set(re.findall(r"\bstep-\d+", shown)):
        nest = ["consolidate", SAMPLE / "model", folder / step, "--rename", "^=model."]
        subprocess.run([SHARDCHECK, *nest], check=True)
    for words in command_lines(page):
        if words[0] in NEED_NO_TORCH and f"shardcheck {' '.join(words)}" in shown:
            subprocess.run([SHARDCHECK, *words], cwd=folder, check=True)
