"""A finished call's record, as a summary that is safe to log."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ferrule.redaction import Redactor
from ferrule.tools.toolbox import Call

_LONGEST_SUMMARY, _LONGEST_ARGUMENT = 200, 2000


def audited(call: Call, redactor: Redactor) -> Call:
    record, keys = call.record, call.secret_keys
    redactor.secrets.update(call.secrets)
    redactor.learn_from_json(call.content, keys)
    audit = {
        "id": record.id,
        "parent": record.parent,
        "time": (datetime.now(UTC) - timedelta(milliseconds=record.duration_ms)).isoformat(timespec="milliseconds"),
        "tool_name": record.name if call.tool else redactor.summary(record.name, _LONGEST_SUMMARY),
        "arguments": redactor.data(record.arguments, keys, _LONGEST_ARGUMENT),
        "result_summary": redactor.summary(call.content, _LONGEST_SUMMARY) if record.success else None,
        "duration_ms": record.duration_ms,
        "success": record.success,
        "error": record.error and redactor.summary(record.error, _LONGEST_ARGUMENT),
        "repairs": [redactor.text(repair) for repair in record.repairs],
        "cached": record.cached,
    }
    return replace(call, record=replace(record, audit=audit))
