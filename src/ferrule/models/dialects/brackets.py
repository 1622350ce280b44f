"""Finds where a bracketed value ends, whatever its strings hold."""

from ferrule.models.dialects.cursor import Cursor, Scan, Sink, markers

JSON_QUOTES = ('"',)
CODE_QUOTES = ('"', "'", '"""', "'''")
RAW_QUOTES = ('<|"|>', "<escape>")  # Gemma's, inside which a backslash is only a backslash.

_OPENING, _CLOSING = ("{", "[", "("), ("}", "]", ")")
_NEVER_IN_A_VALUE = ("<", "`", "[TOOL_CALLS]")


def bracketed(cursor: Cursor, sink: Sink, quotes: tuple[str, ...], *, one_line_strings: bool = False) -> Scan[int]:
    """Pass the value at the cursor to the sink. Returns how many brackets were open when it ended or broke off."""
    wanted = markers(*_OPENING, *_CLOSING, *_NEVER_IN_A_VALUE, *quotes)
    depth = 0
    while (found := (yield from cursor.until(wanted, sink))) and found not in _NEVER_IN_A_VALUE:
        sink(cursor.skip(found))
        if found in _OPENING:
            depth += 1
        elif found in _CLOSING:
            depth -= 1
            if not depth:
                break
        elif not (yield from _string(cursor, sink, found, one_line_strings)):
            return depth + 1
    return depth


def _string(cursor: Cursor, sink: Sink, quote: str, one_line: bool) -> Scan[bool]:
    wanted = markers(quote) if quote in RAW_QUOTES else markers(quote, "\\", *["\n"] * one_line)
    while (found := (yield from cursor.until(wanted, sink))) == "\\":
        sink(cursor.skip(found))
        sink(cursor.skip((yield from cursor.peek())))
    sink(cursor.skip(found))
    return found == quote
