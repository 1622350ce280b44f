"""Ready tools."""

from ferrule.toolkits.arithmetic import calculator
from ferrule.toolkits.commands import shell
from ferrule.toolkits.folder import files
from ferrule.toolkits.times import clock

__all__ = ["calculator", "clock", "files", "shell"]
