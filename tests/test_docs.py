import re
import sys
import types
from pathlib import Path

import pytest
from tutorial import run_tutorial

import idiophone
from idiophone import systems
from idiophone.cli import COMMANDS
from idiophone.experiments.recipe import read_experiment
from idiophone.model.recipe import read_recipe, recipe_from

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
def test_the_commands_page_runs_as_written(tmp_path):
    assert "support for the same speaker" in " ".join(run_tutorial(ROOT / "docs/commands.md", tmp_path)[0].split())
    assert (tmp_path / "phones.ctm").stat().st_size > 1000


@pytest.mark.slow
def test_the_python_page_runs_as_written(tmp_path):
    same, different = (
        float(line.split()[1]) for line in run_tutorial(ROOT / "docs/python.md", tmp_path)[1].splitlines()
    )
    assert same > different


@pytest.mark.slow
def test_the_report_and_measures_pages_run_as_written(tmp_path):
    assert "Matches" in run_tutorial(ROOT / "docs/report.md", tmp_path)[0]
    assert "Interval(" in run_tutorial(ROOT / "docs/measures.md", tmp_path)[0]


@pytest.mark.slow
def test_the_conversations_page_runs_as_written(tmp_path):
    assert "call.wav#talker=2" in run_tutorial(ROOT / "docs/conversations.md", tmp_path)[4]
    assert " John " in (tmp_path / "call.rttm").read_text()


def test_the_recipes_on_the_pages_are_valid(tmp_path):
    for page, read in (("recipes.md", read_recipe), ("experiments.md", read_experiment)):
        text = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]
        (tmp_path / "recipe.toml").write_text(text, "utf-8")
        assert len(read(tmp_path / "recipe.toml").systems) == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_shown_with_a_command_exists(command, run):
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    shown = " ".join(re.findall(rf"(?:idiophone |`){command} ([^`\n]*)", text))
    assert set(re.findall(r"--[\w-]+", shown)) <= set(re.findall(r"--[\w-]+", run(command, "--help")[1]))


@pytest.mark.slow
def test_the_example_system_trains_and_scores(corpus, tmp_path, monkeypatch):
    module = types.ModuleType("vowels")
    exec(re.search(r"```py\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.DOTALL)[1], vars(module))
    module.SYSTEM = module.Vowels
    monkeypatch.setitem(sys.modules, "idiophone.systems.kinds.vowels", module)
    kinds = [*systems.system_kinds(), "vowels"]
    monkeypatch.setattr(systems, "system_kinds", lambda: kinds)
    recipe = recipe_from({"training": {"channels": []}, "systems": {"vowels": {"n_components": 8}}})
    model = idiophone.train(corpus, tmp_path, recipe=recipe)
    first, *_, last = model.provenance.calibration_speakers  # the others are in the cohort
    known, *others = (corpus.parent / f"{name}.wav" for name in (f"{first}-1", f"{first}-2", f"{last}-2"))
    same, different = (idiophone.compare(known, each, model=model).log10_lr for each in others)
    assert same > different


def test_every_command_is_listed_and_has_help(run):
    listed = run("--help")[1]
    for name in COMMANDS:
        assert f"`{name}" in (ROOT / "docs/commands.md").read_text("utf-8")
        assert name in listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
