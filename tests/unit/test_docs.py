"""The manual's generated tables are current, its links lead somewhere, and its reference is complete."""

import re
import runpy
from pathlib import Path

from tpu_opt import api
from tpu_opt.targets.isa import OPCODES

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {page: page.read_text("utf-8") for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.rglob("*.md"))}
refreshed = runpy.run_path(str(DOCS / "generate.py"))["refreshed"]


def names_in(*pages):
    quoted = (span for page in pages for span in re.findall(r"`([^`\n]+)`", PAGES[DOCS / "reference" / page]))
    return set(re.findall(r"\w+", " ".join(quoted)))


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", PAGES[page])
    }


def test_no_page_is_stale():
    assert not [page.name for page, text in PAGES.items() if refreshed(text) != text], "run 'python docs/generate.py'"


def test_a_stale_table_is_replaced_and_lists_every_instruction():
    page = refreshed("before\n<!-- generated: instructions -->\nstale\n<!-- end -->\nafter")
    assert page.startswith("before\n") and page.endswith("\nafter") and "stale" not in page
    assert sorted(row.split("`")[1].split()[0] for row in page.splitlines() if row.startswith("| `")) == sorted(OPCODES)


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_pages_that_the_source_names_exist():
    folders = [path.parent for path in ROOT.glob("*/__init__.py")] + [ROOT / "benchmarks"]
    for source in (file for folder in folders for kind in ("py", "toml") for file in folder.rglob(f"*.{kind}")):
        for page in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8")):
            assert ROOT / page in PAGES, f"{source}: {page}"


def test_the_reference_has_every_public_name():
    assert {*api.__all__, *api.passes.__all__} <= names_in("api.md", "plugins.md")


def test_the_reference_has_every_statistic():
    graph = api.Graph()
    stats = api.compile(graph.finish(graph.argument([8, 128], "f32").tanh())).estimate(per_kernel=True)
    kernel = stats["per_kernel"][0]
    assert {*stats, *kernel, *kernel["stall_cycles"]} <= names_in("statistics.md")
