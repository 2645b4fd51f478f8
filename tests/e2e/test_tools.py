"""Our output, as read by Chromium and actionlint. Both must be on PATH."""

import subprocess

from driving import FIXTURES, ROOT


def test_the_page_in_a_browser(driver):
    file = driver.write(
        "subjects.py",
        """
        from load_faults import floor_offset

        def inject(model, state, ctx):
            raise ValueError("</pre><img src=x><script>document.title = 'taken'</script>")

        injecting = sc.subject(table, params=SIZES, load=inject)
        """,
    )
    targets = [file, f"{FIXTURES}/layout_faults.py::rank_order"]
    assert (
        driver.run("run", *targets, "--property", "load", "--cases", 25, "--html", "r.html").code
        == 1
    )
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={driver.folder}/profile"]
    browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = (driver.folder / "r.html").as_uri()
    tree = subprocess.check_output([*browser, "--dump-dom", page], text=True)
    assert "<title>shardcheck run: disagree</title>" in tree
    assert "<img" not in tree and "<script" not in tree and "&lt;img src=x&gt;" in tree
    assert tree.count("<svg") == 2 and ">rank 3</text>" in tree
    assert "<th>World 4</th>" in tree


def test_the_templates_pass_their_linters():
    workflows = sorted(ROOT.glob("ci/templates/*.yml"))
    assert len(workflows) == 3
    subprocess.run(["actionlint", *workflows], check=True)
    for script in ROOT.glob("ci/templates/*.sbatch"):
        subprocess.run(["bash", "-n", script], check=True)
