"""Tells a call that is being shown from one that is being made, by the sentence that runs into it."""

import re

LEAD_IN_CHARS = 240

_CLOSER = re.compile(r"</[^<>]*+>|```")  # Of an example just before.
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?。](?=\s|$)|\n\s*+(?=\S)")
_SHOWING = re.compile(
    r"\b(?:examples?|e\.g|for instance|such as|like (?:this|so)|looks? like|something like|format|syntax|template"
    r"|(?:would|could|might)(?: \w+)? (?:be|write|look|call|send|emit|use|output|reply|respond|produce)"
    r"|you (?:can|may|just|should)?\s?(?:call|write|use|send)|(?:do not|don't|never) (?:run|call|use)"
    r"|(?:says|said|contains|contained|reads|wrote)\b\W*$)|例如|示例|比如|por ejemplo|par exemple|zum beispiel",
    re.I,
)
_DOING = re.compile(r"\b(?:let me|let's|I(?:'ll| will|'m going to| am going to| need to))\b(?! (?:show|explain))", re.I)


def introduces_example(lead_in: str) -> bool:
    if re.search(r"""(?:^|\s)["'“‘]\Z|(?:^|\n)> ?\Z""", lead_in):  # noqa: RUF001
        return True
    sentence = _SENTENCE_END.split(_CLOSER.sub("", lead_in))[-1]
    return bool(_SHOWING.search(sentence)) and not _DOING.search(sentence)
