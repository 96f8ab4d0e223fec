import re

import pytest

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
