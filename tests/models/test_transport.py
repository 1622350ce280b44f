import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import Agent, FerruleError, Model
from tests.support.script import Raw
from tests.support.server import ScriptedServer

HELLO = {"choices": [{"message": {"content": "Hello."}}]}


def test_a_connection_that_the_server_closed_is_not_used_again(server, drive):
    server.play(Raw(HELLO, headers={"connection": "close"}), "Again.")
    agent = Agent(server.model())
    assert [drive(agent, "Hi").text for _ in "12"] == ["Hello.", "Again."]


@pytest.mark.slow
def test_connections_to_servers_that_have_gone_do_not_pile_up():
    code = """
import asyncio, os, ferrule
from tests.support.server import ScriptedServer

async def main():
    for _ in range(20):
        server = ScriptedServer().play("One.", "Two.")
        server.model().generate("Hi")
        await server.model().agenerate("Hi")
        server.close()
    print(len(os.listdir("/dev/fd")))

asyncio.run(main())
"""
    opened = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert int(opened) < 20


def test_a_proxy_from_the_environment_carries_requests_to_other_hosts(server, drive, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "")
    server.play("One.", "Two.")
    agent = Agent(Model("compatible:x", base_url=f"http://127.0.0.2:{server.url.rpartition(':')[2]}/v1"))
    assert [drive(agent, "Hi").text for _ in "12"] == ["One.", "Two."]
    assert server.requests[0].path.startswith("http://127.0.0.2:")
    assert server.requests[1].headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    monkeypatch.setenv("http_proxy", "socks5://127.0.0.1:1")
    with pytest.raises(FerruleError, match="socks5 proxy is not supported"):
        Model("compatible:x", base_url="http://127.0.0.2:1").generate("Hi")


def test_a_login_in_the_base_url_is_sent_as_a_header(server):
    server.play("ok")
    Model("compatible:x", base_url=server.url.replace("//", "//me:pw@")).generate("Hi")
    assert server.requests[0].headers["authorization"] == "Basic bWU6cHc="


@pytest.mark.slow
def test_https_trusts_only_known_certificates(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = ScriptedServer(tls).play(*["Secure."] * 4)
    code = (
        f"import asyncio, ferrule; model = ferrule.Model('compatible:x', base_url='{server.url}', retries=0)\n"
        "async def twice(): return [(await model.agenerate('Hi')).text for _ in '12']\n"
        "print(*(model.generate('Hi').text for _ in '12'), *asyncio.run(twice()))"
    )
    assert (
        "CERTIFICATE_VERIFY_FAILED"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split() == ["Secure."] * 4
    )
    assert len({request.port for request in server.requests}) == 2
    server.close()
