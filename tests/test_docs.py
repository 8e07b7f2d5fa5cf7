"""The docs' examples run."""

import re
from pathlib import Path

import pytest

from wattback.energy.config import load_config

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    for page in PAGES:
        for text in re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
            yield pytest.param(text, id=page.name)


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python_examples(code, monkeypatch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_documented_cluster_file_loads(write):
    text = (ROOT / "docs/cluster-toml.md").read_text(encoding="utf-8")
    config = load_config(write("c.toml", re.search("```toml\n(.*?)```", text, re.S)[1]))
    assert (config.pue, config.nodes[0].gpus, config.remap[0].to) == (1.2, 4, "completed")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
