"""The manual's examples run, its links lead somewhere, and it leaves out no part of the interface.

A Python block is run if its first line is a comment with a file's name. Starting torch costs
seconds, so the blocks that need nothing else share one run.
"""

import ast
import collections
import dataclasses
import functools
import json
import re
import shlex
import subprocess
import sys

import pytest
from driving import ROOT, SHARDCHECK, torchtune_python

import shardcheck as sc

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = [README, INDEX, *sorted(ROOT.glob("docs/*/*.md"))]
ONE_CASE = ROOT / "docs/internals/one-case.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
SAMPLE = ROOT / "tests/checkpoints/samples/hf-safetensors-index"
NEED_NO_TORCH = ("inspect", "diff", "consolidate", "init", "completion")


def pages_with(parts):
    """Runs a test on each page for which `parts` finds something, so that no case is empty."""
    pages = [page for page in PAGES if parts(page)]
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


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


def commands_that_need_no_torch(page):
    shown = "".join(blocks(page, "sh"))
    lines = [words for words in command_lines(page) if words[0] in NEED_NO_TORCH]
    return [words for words in lines if f"shardcheck {' '.join(words)}" in shown]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def subject_calls(page):
    nodes = [node for text in blocks(page, "python") for node in ast.walk(ast.parse(text))]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return [call for call in calls if getattr(call.func, "attr", "") == "subject"]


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


@pages_with(links)
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_index_lists_every_page():
    listed = {INDEX.parent / link for link in links(INDEX)}
    assert set(PAGES) - listed == {README, INDEX}


def test_the_install_commands_name_the_libraries_that_setup_installs():
    library = re.compile(r"\S+-dev\b")
    needed = set(library.findall((ROOT / "ci/packages").read_text()))
    assert needed
    for page in README, ROOT / "docs/guide/install.md":
        assert set(library.findall("".join(blocks(page, "sh")))) == needed, page


@pages_with(command_lines)
def test_command_lines_use_real_commands_and_flags(page):
    for words in command_lines(page):
        command = []
        for word in words:
            if word.startswith("-") or not subcommands(*command):
                break
            assert word in subcommands(*command), words
            command.append(word)
        ours = words[: words.index("--")] if "--" in words else words
        used = {match[0] for match in map(FLAG.match, ours) if match}
        assert used <= flags_of(*command), words


@pages_with(subject_calls)
def test_python_blocks_use_real_arguments(page):
    used = {keyword.arg for call in subject_calls(page) for keyword in call.keywords}
    assert used and used <= set(subject_arguments())


def subject_arguments():
    return ["stack", *(field.name for field in dataclasses.fields(sc.Subject)[1:])]


def unmentioned(words, *names):
    text = " ".join((ROOT / "docs" / name).read_text() for name in names)
    return sorted(word for word in words if not re.search(rf"[` ]{word}[` =]", text))


def test_every_command_and_flag_is_documented():
    commands = all_commands()
    assert ("golden", "record") in commands
    names = {" ".join(command) for command in commands[1:]}
    assert unmentioned(names, "reference/commands.md") == []
    flags = set().union(*(flags_of(*command) for command in commands))
    pages = "reference/commands.md", "reference/checkpoint-commands.md", "guide/bisect.md"
    assert unmentioned(flags, *pages) == []


def refusal_of(driver, *symptoms):
    """The error of a run that has these symptoms in its known list, and no interpreter."""
    tables = "".join(f"[[bug.symptom]]\n{symptom}\n" for symptom in symptoms)
    (driver.folder / "list.toml").write_text(
        f'format = 1\n[[bug]]\nid = "a"\ntitle = "a"\n{tables}'
    )
    (driver.folder / "subjects.py").touch()
    return driver.run(
        "run", "subjects.py", "--known", "list.toml", "--python", "no-such-python"
    ).err


def choices(driver, symptom):
    """The names that the command offers in place of a wrong one. This asks the command itself, so
    that the test does not depend on where the source keeps its tables."""
    error = refusal_of(driver, symptom)
    assert "choose from " in error, error
    return error.partition("choose from ")[2].strip().split(", ")


def choices_for_feature(driver, feature):
    return choices(driver, f'kind = "values"\nfeatures = ["{feature}"]')


def test_every_argument_recipe_route_and_feature_is_documented(driver):
    features = choices_for_feature(driver, "wrong")
    assert {"fsdp2_tp", "route=rank0", "tied"} <= set(features)
    words = {feature.replace("route=", "") for feature in features} - {"own"}
    assert unmentioned(words, "reference/subject-api.md", "reference/known-bugs.md") == []
    assert unmentioned(subject_arguments(), "reference/subject-api.md") == []
    page = (ROOT / "docs/reference/mappings.md").read_text()
    assert [name for name in sc.api.MAPPING_ARGUMENTS if f"`{name}" not in page] == []


def test_every_property_has_a_section(driver):
    properties = set(choices_for_feature(driver, "property=wrong"))
    assert "load" in properties and properties <= anchors(ROOT / "docs/reference/properties.md")


def test_every_option_is_documented_with_its_values(driver):
    table = (ROOT / "docs/reference/properties.md").read_text().partition("## Options")[2]
    documented = collections.defaultdict(set)
    for name, values in re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|[^|]*\|$", table, re.MULTILINE):
        documented[name].update(re.findall(r"`(\w+)`", values))
    assert set(documented) == set(choices_for_feature(driver, "wrong=wrong"))
    # The values of these are world sizes, recipes and steps.
    for name in set(documented) - {
        "saved_world",
        "saved_shard",
        "resumed_world",
        "stop",
        "earlier_saves",
    }:
        assert documented[name] == set(choices_for_feature(driver, f"{name}=wrong")), name


def test_every_finding_code_is_documented_under_its_kind(driver):
    page = (ROOT / "docs/reference/finding-codes.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", page, re.MULTILINE)
    assert [code for _, code in rows] == choices(driver, 'code = "wrong"')
    # A list is refused if a code is not of the kind beside it. It cannot name a flaky failure.
    symptoms = [f'kind = "{kind}"\ncode = "{code}"' for kind, code in rows if kind != "flaky"]
    error = refusal_of(driver, *symptoms)
    assert "no-such-python" in error and "list.toml" not in error, error


def test_subjects_pass(driver):
    gathered = []
    for page in PAGES:
        if page == ONE_CASE:
            continue
        for index, (name, text) in enumerate(whole_files(page)):
            if needs_only_torch(text) and "sc.trainer" not in text and not name.startswith("test_"):
                module = f"{page.stem.replace('-', '_')}_{index}"
                (driver.folder / f"{module}.py").write_text(text)
                for subject in re.findall(r"^@sc\.subject.*?^def (\w+)", text, re.M | re.DOTALL):
                    gathered.append(f"from {module} import {subject} as {module}_{subject}")
    (driver.folder / "gathered.py").write_text("\n".join(gathered))
    result = driver.run("run", "gathered.py", "--cases", 3, "--world", 2)
    assert result.code == 0, result
    compared = {check["property"] for check in result.report["checks"] if check["cases"]["split"]}
    assert {"load", "reshard", "output"} <= compared, result


def assert_prints_the_finding(page, result, number=0):
    """Leaves out the lines that depend on the number of cases, the time or the interpreter."""
    shown = [text for text in blocks(page, "text") if "\nFAIL " in f"\n{text}"][number]
    lines = re.findall(
        r"^(?:FAIL [^:]*:|  (?!shrunk from|passes with|replay)\S.*)", shown, re.MULTILINE
    )
    assert len(lines) >= 5
    assert [line for line in lines if line not in result.out] == [], result


def test_the_readme_shows_a_real_failure(driver):
    name, text = whole_files(README)[1]
    (driver.folder / name).write_text(text)
    python = torchtune_python()
    result = driver.run("run", name, "--property", "resize", "--cases", 10, "--python", python)
    assert_prints_the_finding(README, result, 1)


def test_the_guide_to_mappings_shows_a_real_map(driver):
    page = ROOT / "docs/guide/mappings.md"
    ((name, text),) = whole_files(page)
    (driver.folder / name).write_text(text)
    assert driver.run("run", name, "--cases", 3, "--world", 2).code == 0
    shown = blocks(page, "text")[0].partition("\n")[2]
    assert shown in driver.run(*command_lines(page)[0]).out


def test_the_guide_to_trainers_shows_a_real_failure(driver):
    page = ROOT / "docs/guide/trainers.md"
    ((name, text),) = whole_files(page)
    (driver.folder / name).write_text(text)
    assert_prints_the_finding(page, driver.run(*command_lines(page)[2]))
    reference = (ROOT / "docs/reference/trainers.md").read_text()
    assert [name for name in sc.api.TRAINER_ARGUMENTS if f"`{name}`" not in reference] == []


def test_the_case_that_is_followed_ends_as_the_page_says(driver):
    ((name, text),) = whole_files(ONE_CASE)
    (driver.folder / name).write_text(text)
    result = driver.run(*command_lines(ONE_CASE)[0])
    assert_prints_the_finding(ONE_CASE, result)
    shown, finding = json.loads(blocks(ONE_CASE, "json")[0]), result.finding("table")
    assert shown == {field: finding[field] for field in shown}


def test_the_pytest_example_passes(driver):
    ((name, text),) = whole_files(ROOT / "docs/guide/ci.md")
    (driver.folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", name]
    subprocess.run(command, cwd=driver.folder, env=driver.environment, check=True)


@pages_with(lambda page: blocks(page, "toml"))
def test_toml_blocks_are_accepted(driver, page):
    """A file that parses gets as far as the interpreter, which here does not exist."""
    (driver.folder / "subjects.py").touch()
    (driver.folder / "golden").mkdir()
    for text in blocks(page, "toml"):
        (driver.folder / "block.toml").write_text(text)
        words = ["subjects.py", "--known", "block.toml"] if "[[bug" in text else ["block.toml"]
        result = driver.run("run", *words, "--python", "no-such-python")
        assert "no-such-python" in result.err and "block.toml" not in result.err, result


@pages_with(commands_that_need_no_torch)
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
    for words in commands_that_need_no_torch(page):
        subprocess.run([SHARDCHECK, *words], cwd=folder, check=True)
