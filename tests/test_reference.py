"""The reference page is what `scripts/reference` makes of today's docstrings."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import ferrule

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def script():
    pytest.importorskip("griffe", reason="needs the lint extra")
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "reference")))


@pytest.fixture(scope="module")
def api(script):
    return script.public_api()


def test_the_page_is_up_to_date(script, api):
    is_current = script.PAGE.read_text(encoding="utf-8") == script.render(api)
    assert is_current, "Run .venv/bin/python scripts/reference, and commit docs/reference.md."


def test_every_public_name_and_method_has_a_docstring(script, api):
    assert script.undocumented(api) == []


def test_every_exported_name_has_an_entry(script, api):
    page = script.render(api)
    assert [name for name in ferrule.__all__ if f"\n### {name}\n" not in page] == []


def test_a_missing_docstring_is_found(script, tmp_path):
    (tmp_path / "ferrule").mkdir()
    (tmp_path / "ferrule" / "__init__.py").write_text(
        '"""A package."""\n__all__ = ["Box", "pack"]\ndef pack(): ...\n'
        'class Box:\n    """A box."""\n    size: int\n    def open(self): ...\n    def _seal(self): ...\n'
    )
    assert script.undocumented(script.public_api(tmp_path)) == ["ferrule.Box.open", "ferrule.pack"]
