import os
import shutil
import signal
import sys

import pytest

from ferrule import Agent, Approve, FerruleError, Policy
from ferrule.toolkits import shell
from tests.support.script import Calls
from tests.tools.execution.test_terms import is_alive


def test_the_shell_needs_a_list_and_asks_first(server, tmp_path):
    with pytest.raises(FerruleError, match="needs a list"):
        shell([])
    server.play(Calls("shell", {"command": "touch 'a; b'"}, "c"), "ok")
    agent = Agent(server.model(), [shell(["touch"], tmp_path)])
    paused = agent.run("Go")
    assert not os.listdir(tmp_path)
    agent.resume(paused, {"c": Approve()})
    assert os.listdir(tmp_path) == ["a; b"]


DANGEROUS = [
    *("rm -rf /", "rm -r ~", "rm -rf .", "rm ../x", "chmod -R 777 /", "mv a /", "sudo ls", "mkfs.ext4 x", "reboot"),
    *("dd if=a of=/dev/sda", "env rm a", "sh -c ls", "bash -lc ls", "find . -delete", "find . -exec ls {} +"),
    *("git push -f", "git push origin +main", "git reset --hard", "git clean -xfd", "git -c core.pager=x log"),
]


@pytest.fixture
def verdict(server, tmp_path):
    """Nothing here is ever approved, so a command that passes the checks only waits."""

    def verdict(command, allow):
        server.play(Calls("shell", {"command": command}), "ok")
        run = Agent(server.model(), [shell(allow, tmp_path)]).run("Go")
        return "waits" if run.pending else run.calls[0].error

    return verdict


@pytest.mark.parametrize("command", DANGEROUS)
def test_a_dangerous_command_is_blocked_even_if_listed(verdict, command):
    assert "blocked as dangerous" in verdict(command, command.split()[:1])


def test_only_one_listed_command_passes(verdict):
    allow = ["ls", "git status", "git commit", "rm"]
    for command in ("ls -l", "git status -s", "git commit -m 'a | b' -c HEAD", "rm -r build"):
        assert verdict(command, allow) == "waits"
    for command in ("git log", "lsof", "./ls", "A=1 ls", ""):
        assert "not allowed" in verdict(command, allow)
    for command in ("ls; id", "ls | id", "ls && id", "ls > a", "ls $(id)", "ls `id`", "ls\nid"):
        assert "needs a real shell" in verdict(command, allow)
    assert "cannot be read" in verdict("ls 'a", allow)


def test_output_status_and_environment(call, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "not for commands")
    runner = shell(["printenv", "ls", "yes", "absent-program"], tmp_path, approval=False)
    assert "SHOP_KEY" not in call(runner, {"command": "printenv"}).result
    assert "Exit status 2.\nls: " in call(runner, {"command": "ls absent"}).error
    assert call(runner, {"command": "yes"}).error.endswith("after 1 MiB of output.]")
    assert "Cannot run absent-program" in call(runner, {"command": "absent-program"}).error


@pytest.mark.parametrize("ending", ["wait", "exit"])
def test_the_whole_process_group_is_killed(call, tmp_path, ending):
    (tmp_path / "job.sh").write_text(f"sleep 20 &\necho $! > pid\n{ending}\n")
    record = call(shell(["sh job.sh"], tmp_path, approval=False, timeout=1), {"command": "sh job.sh"})
    assert record.success == (ending == "exit")
    assert not is_alive((tmp_path / "pid").read_text().strip())


@pytest.mark.slow
@pytest.mark.parametrize("set_by", ["shell", "policy"])
def test_a_time_out_gives_the_output_so_far_and_says_that_the_command_is_dead(server, drive, tmp_path, set_by):
    (tmp_path / "job.py").write_text("import time\nprint('step 1 of 2')\ntime.sleep(30)")
    runner = shell([sys.executable], tmp_path, approval=False, timeout=1 if set_by == "shell" else 60)
    policy = Policy(tools={"shell": {"timeout": 1}} if set_by == "policy" else {})
    server.play(Calls("shell", {"command": f"{sys.executable} job.py"}), "ok")
    assert drive(Agent(server.model(), [runner], policy=policy), "Go").calls[0].error == (
        "shell timed out after 1 s. The command was killed, and what it had done by then stays done. "
        "Its output until then:\nstep 1 of 2"
    )


def test_a_process_that_detaches_itself_is_reported_and_not_waited_for(call, tmp_path):
    starter = "import subprocess\nprint(subprocess.Popen(['sleep', '30'], start_new_session=True).pid)"
    (tmp_path / "job.py").write_text(starter)
    runner = shell([sys.executable], tmp_path, approval=False, timeout=10)
    said = call(runner, {"command": f"{sys.executable} job.py"}).result
    os.kill(int(said.split()[0]), signal.SIGKILL)
    assert said.endswith("has detached itself, and was not stopped.]")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap on PATH")
def test_the_sandbox_shows_only_the_root_and_no_network(call, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "beside").write_text("private")
    runner = shell(["cat", "touch"], tmp_path / "root", approval=False, sandbox=True)
    assert call(runner, {"command": "touch made"}).success
    assert (tmp_path / "root/made").exists()
    assert "No such file" in call(runner, {"command": "cat ../beside"}).error
    assert call(runner, {"command": "cat /proc/net/route"}).result.count("\n") <= 1
