"""Every command of the manual parses, and the tutorials' commands run on the demo's synthetic scans."""

import json
import pkgutil
import re
from pathlib import Path

import pytest

from manual.pages import PAGES, ROOT, read_code_blocks, split_commands
from oncoslice.cli.main import build_parser, main
from oncoslice.imaging import limits
from oncoslice.registry import TASKS


@pytest.fixture(scope="module")
def demo_parent(tmp_path_factory):
    """A directory with the inputs that `oncoslice demo` writes. The tutorials run the same tasks on them."""
    directory = tmp_path_factory.mktemp("tutorials")
    for spec in TASKS.values():
        if spec.demo:
            pkgutil.resolve_name(spec.demo)(directory / "oncoslice-demo" / spec.name / "inputs")
    return directory


@pytest.fixture
def run_tutorial(demo_parent, monkeypatch):
    """Run a tutorial's section "On the command line", and return each report by its output directory."""

    def run(name):
        monkeypatch.chdir(demo_parent)
        text = (ROOT / f"docs/tutorials/{name}.md").read_text(encoding="utf-8")
        section = text.partition("## On the command line")[2].partition("\n## ")[0]
        reports = {}
        for code in re.findall(r"```sh\n(.*?)```", section, re.DOTALL):
            for program, *arguments in split_commands(re.sub(r"--minutes \d+", "--steps 6", code)):
                if program == "cd":
                    monkeypatch.chdir(*arguments)
                    continue
                assert main(arguments) == 0
                if "-o" in arguments:
                    output = arguments[arguments.index("-o") + 1]
                    reports[output] = json.loads(Path(output, "report.json").read_bytes())
        assert [
            path for path in re.findall(r"`(\w+/\w+\.[\w.]+)`", section) if not Path(path).is_file()
        ] == []
        return reports

    return run


def test_every_command_parses():
    parser, command_count = build_parser(), 0
    # The architecture page's commands are those of its example task, which has its own test.
    for page in (page for page in PAGES if page.name != "architecture.md"):
        for code in read_code_blocks(page, "sh|bash|"):
            for words in split_commands(code.replace("$c", "A")):
                if "--" in words and any(word.endswith("OncoSliceHeadless.py") for word in words):
                    assert (ROOT / words[words.index("--") - 1]).is_file()
                    words = ["oncoslice", *words[words.index("--") + 1 : words.index("--save-scene")]]
                if words[:1] == ["oncoslice"] or "-m oncoslice " in " ".join(words):
                    parser.parse_args(words[words.index("oncoslice") + 1 :])
                    command_count += 1
    assert command_count > 40


def test_every_flag_in_the_text_exists():
    reference = (ROOT / "docs/reference/command-line.md").read_text(encoding="utf-8")
    headless_source = (ROOT / "oncoslice/panels/headless.py").read_text(encoding="utf-8")
    known = set(re.findall(r"--[a-z][\w-]*", reference + headless_source))
    # The validation pages also name the flags of benchmarks and recipes.
    for page in (page for page in PAGES if page.parent.name != "validation"):
        flags = set(re.findall(r"`(--[a-z][\w-]*)", page.read_text(encoding="utf-8")))
        assert flags <= known, page


def test_documented_limits_match_the_reader():
    text = (ROOT / "docs/reference/inputs.md").read_text(encoding="utf-8")
    assert f"{round(limits.MAX_VOXELS ** (1 / 3))}\u00b3 voxels" in text
    assert f"{limits.MAX_SLICES:,} slices" in text and f"{limits.MAX_SEGMENTS:,} segments" in text


def test_glioseg_tutorial(run_tutorial):
    predicted, edited = run_tutorial("glioseg").values()
    assert predicted["residual_tumor"] and 50 < predicted["extent_of_resection_percent"] < 100
    assert edited["extent_of_resection_percent"] == pytest.approx(predicted["extent_of_resection_percent"])


def test_headneckseg_tutorial(run_tutorial):
    assert [lesion["role"] for lesion in run_tutorial("headneckseg")["out"]["lesions"]] == ["primary", "node"]


def test_mammoblur_tutorial(run_tutorial):
    report = run_tutorial("mammoblur")["out"]
    assert 0 < report["images_blurred"] < report["images_assessed"]


def test_crossmodauda_tutorial(run_tutorial):
    assert list(run_tutorial("crossmodauda")["out"]["volumes_ml"]) == ["lesion"]


def test_modelrunner_tutorial(run_tutorial):
    assert 700 < run_tutorial("modelrunner")["brain"]["volumes_ml"]["Brain"] < 2100
