"""A finished call's record, as a summary that is safe to log."""

from dataclasses import replace

from ferrule.messages import timestamp
from ferrule.redaction import Redactor
from ferrule.tools.toolbox import Call

_LONGEST_SUMMARY, _LONGEST_ARGUMENT = 200, 2000


def audited(call: Call, redactor: Redactor, agent: str | None = None) -> Call:
    record, keys = call.record, call.secret_keys
    redactor.secrets.update(call.secrets)
    redactor.learn_from_json(call.content, keys)
    audit = {
        "id": record.id,
        "parent": record.parent,
        "time": timestamp(-record.duration_ms / 1000),
        "tool_name": record.name if call.tool else redactor.summary(record.name, _LONGEST_SUMMARY),
        "arguments": redactor.data(record.arguments, keys, _LONGEST_ARGUMENT),
        "result_summary": redactor.summary(call.content, _LONGEST_SUMMARY) if record.success else None,
        "duration_ms": record.duration_ms,
        "success": record.success,
        "error": record.error and redactor.summary(record.error, _LONGEST_ARGUMENT),
        "repairs": [redactor.text(repair) for repair in record.repairs],
        "cached": record.cached,
    }
    if (approval := record.approval) and approval.decision:
        audit["approval"] = {name: getattr(approval, name) for name in ("decision", "by", "asked", "decided")} | {
            "changed": approval.changed and redactor.data(approval.changed, keys, _LONGEST_ARGUMENT)
        }
    return replace(call, record=replace(record, audit=audit | {"agent": agent} if agent else audit))
