import re

import pytest

import hpcmix
from tests.support import ROOT, python, succeeded

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(tmp_path, code):
    for folder in ("jobs", "datasets"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    succeeded(python("-c", code, cwd=tmp_path))


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert set(hpcmix.__all__) <= set(re.findall(r"`@?(\w+)", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.is_file(), path
        text = target.read_text(encoding="utf-8").lower() if anchor else ""
        headings = (re.sub(r"[^\w -]", "", one) for one in re.findall("^#+ (.*)", text, re.M))
        assert anchor in ["", *(one.replace(" ", "-") for one in headings)], path
