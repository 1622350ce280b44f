"""Commands that the shell refuses even where its allow-list has them. A net for accidents, not a sandbox."""

import os
import re
from pathlib import Path

_MACHINE = "it acts on the whole machine"
_INDIRECT = "it runs another command, which the allow-list would not see"
_HISTORY = "it discards work that cannot be brought back"

# Each is matched against the words of a command, joined by spaces.
_ROWS = (
    (r"(sudo|su|doas|pkexec|chroot|nsenter|u?mount|passwd|crontab|systemctl|iptables|killall|pkill)( |$)", _MACHINE),
    (r"(shutdown|reboot|halt|poweroff|init|mkfs\S*|mkswap|fdisk|parted|wipefs|shred)( |$)|kill .* -1$", _MACHINE),
    (r"dd .*of=/dev/", _MACHINE),
    (r"(env|xargs|nohup|nice|time|timeout|setsid|stdbuf|watch|busybox|eval|exec|command) ", _INDIRECT),
    (r"(ba|da|z|k|c|fi)?sh( .*)? -\w*c", _INDIRECT),
    (r"find .*-(exec|execdir|ok|okdir)( |$)", _INDIRECT),
    (r"git( -C \S+| --?[\w-]+)* (-c|--config-env|--exec-path)|git .*--(upload|receive)-pack", _INDIRECT),
    (r"find .*-delete( |$)", _HISTORY),
    (r"git .*(push.* (--force|-\w*f\b|--mirror|--delete|\+)|reset.* --hard|clean.* (-\w*f|--force))", _HISTORY),
)
_DESTROYERS = {"rm", "rmdir", "mv", "chmod", "chown", "chgrp", "truncate"}


def danger_in(words: list[str], root: Path) -> str | None:
    program = os.path.basename(words[0])
    line = " ".join([program, *words[1:]])
    if found := next((reason for pattern, reason in _ROWS if re.match(pattern, line, re.S)), None):
        return found
    for word in words[1:] if program in _DESTROYERS else ():
        target = Path(os.path.realpath(root / os.path.expanduser(word.rpartition("=")[2])))
        if not target.is_relative_to(root) or (target == root and program != "mv"):
            return "it would change the root folder as a whole, or something outside it"
    return None
