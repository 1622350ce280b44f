import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ferrule import Agent, Context, FerruleError, ToolError
from ferrule.toolkits import files
from tests.support.script import Calls, Say

PARTS = st.sampled_from(["..", ".", "", "sub", "out", "link", "loop", "dangling", "up", "outside", "secret", "root2"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if "root" not in path.parts}


@settings(max_examples=80)
@given(st.lists(PARTS, min_size=1, max_size=5), st.booleans())
@example(["loop", "..", "out", "secret"], False)
@example(["..", "root2", "secret"], False)
def test_no_file_outside_the_root_is_touched(parts, absolute):
    with tempfile.TemporaryDirectory() as name:
        # Deep enough that even a failing check could not lead out of this folder.
        top = Path(name, *"abcdefghijk")
        for folder in ("root/sub", "outside", "root2"):
            (top / folder).mkdir(parents=True)
        for folder in ("outside", "root2"):
            (top / folder / "secret").write_text("classified")
            (top / folder / "classified-name").touch()
        links = {
            "out": "../outside",
            "link": "../outside/secret",
            "loop": "loop",
            "dangling": "../outside/new",
            "up": "..",
        }
        for link, target in links.items():
            (top / "root" / link).symlink_to(target)
        path = (f"{top}/" if absolute else "./") + "/".join(parts)
        listing, read, search, write, edit = files(top / "root", write=True)
        before, said = contents(Path(name)), []
        for attempt in (
            lambda: listing(path, recursive=True),
            lambda: read(path),
            lambda: search(Context(None), "class", path),
            lambda: edit(path, "class", "changed"),
            lambda: write(path, "changed"),
        ):
            with suppress(ToolError):
                said.append(attempt())
        assert "classified" not in str(said)
        assert contents(Path(name)) == before


@pytest.fixture
def kit(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nTwo more\r\n")
    (tmp_path / "data.bin").write_bytes(b"two\xff")
    return {each.name.partition("_")[0]: each for each in files(tmp_path, write=True)}


def test_listing_reading_and_searching(kit, tmp_path):
    assert (kit["list"](), kit["list"](recursive=True)) == ("data.bin\nsrc/", "data.bin\nsrc/\nsrc/a.py")
    assert (kit["read"]("src/a.py", 1, 2), kit["read"](str(tmp_path / "src/a.py"), 3, 99)) == ("one\ntwo", "Two more")
    assert kit["search"](Context(None), "TWO") == "src/a.py:2: two\nsrc/a.py:3: Two more"
    assert kit["search"](Context(None), "^t.o$", glob="*.py", regex=True) == "src/a.py:2: two"
    kit["write"]("long.txt", "a" * 40 + "!\n" * 3000)
    assert kit["search"](Context(None), "^(a+)+$", regex=True) == "Nothing matches."
    assert kit["read"]("long.txt").endswith("3000 lines. Go on with start_line=2001.]")
    assert kit["search"](Context(None), "!").endswith("Narrow the search.]")


def test_an_edit_keeps_the_files_line_ends_and_mode(kit, tmp_path):
    (tmp_path / "src/a.py").chmod(0o751)
    kit["edit"]("src/a.py", "one\ntwo", "1\n2")
    assert (tmp_path / "src/a.py").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\nTwo more\r\n"
    assert (tmp_path / "src/a.py").stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("read", ["none"], "No such file"),
        ("read", ["src"], "use list_files"),
        ("read", ["data.bin"], "not UTF-8"),
        ("read", ["a\0"], "Cannot use"),
        ("read", ["src/a.py", 9], "lines 1 to 3"),
        ("list", ["data.bin"], "Not a directory"),
        ("write", [".", ""], "is a folder"),
        ("edit", ["src/a.py", "wo", "x"], "2 times"),
        ("edit", ["src/a.py", "", "x"], "is not in"),
        ("search", [Context(None), "(", ".", "*", True], "regular expression"),
    ],
)
def test_a_mistake_is_explained(kit, name, arguments, advice):
    with pytest.raises(ToolError, match=advice):
        kit[name](*arguments)


def test_writing_is_opt_in_and_runs_in_order(server, drive, tmp_path):
    assert [each.name for each in files(tmp_path)] == ["list_files", "read_file", "search_files"]
    edits = [Calls("edit_file", {"path": "a/b", "old_text": f"<{n}>", "new_text": f"<{n + 1}>"}) for n in range(9)]
    server.play(
        Say(
            calls=[Calls("write_file", {"path": "a/b", "content": "<0>"}), *edits, Calls("read_file", {"path": "a/b"})]
        ),
        "ok",
    )
    assert drive(Agent(server.model(), files(tmp_path, write=True)), "Go").calls[-1].result == "<9>"
    with pytest.raises(FerruleError, match="no folder"):
        files(tmp_path / "absent")
