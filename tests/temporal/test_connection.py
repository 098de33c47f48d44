import socket
import ssl

import pytest
import trustme

from supervisor._temporal.connect import open_server
from supervisor._temporal.settings import TemporalSettings
from tests.temporal.proxy import open_proxy
from tests.temporal.rig import free_port


def refusal(command):
    assert command.wait() == 2
    (line,) = command.stderr.splitlines()
    return line


def test_an_unreachable_server_gets_one_line(rig):
    address = f"127.0.0.1:{free_port()}"
    line = f"supervisor: cannot use Temporal at {address}: Connection refused"
    assert refusal(rig.worker("a", address=address)) == line
    assert refusal(rig.submit({"job": "one"}, address=address)) == line


def test_a_silent_server_gets_one_line(rig):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        worker = rig.worker("a", address=f"127.0.0.1:{mute.getsockname()[1]}")
        assert refusal(worker).endswith("no answer in 10 s")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('namespace = "nowhere"', "Namespace nowhere is not found"),
        ('api_key_env = "UNSET"', "names UNSET, which is not set"),
        ('tls_ca = "missing.pem"', "cannot read missing.pem"),
        ("tls = true", "TLS failed"),
    ],
)
def test_a_wrong_setting_gets_one_line(rig, config, words):
    assert words in refusal(rig.worker("a", config=config))


def test_an_address_is_a_host_and_a_port(rig):
    assert "takes HOST:PORT" in refusal(rig.worker("a", address=f"http://{rig.address}"))


def test_mutual_tls(rig):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("temporal.test").configure_cert(context)
    ca.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    client = ca.issue_cert("worker.test")
    pems = {"ca": ca.cert_pem, "cert": client.cert_chain_pems[0], "key": client.private_key_pem}
    lines = ['tls_server_name = "temporal.test"']
    for name, pem in pems.items():
        pem.write_to_path(rig.folder / name)
        lines.append(f'tls_{name} = "{rig.folder / name}"')

    with open_proxy(rig.address, tls=context) as proxy:
        for too_few in (1, 2):
            worker = rig.worker("a", address=proxy.address, config="\n".join(lines[:too_few]))
            assert "cannot use Temporal at" in refusal(worker)
        rig.worker("a", address=proxy.address, config="\n".join(lines))
        rig.submit({"job": "one"}, address=proxy.address, config="\n".join(lines)).outcomes(0)
        rig.close()


async def test_the_api_key_goes_to_the_client(address, monkeypatch):
    monkeypatch.setenv("MINE", "a-dummy-key\n")
    settings = TemporalSettings(api_key_env="MINE", tls=False)
    async with open_server(settings, address, print) as server:
        assert server.client.api_key == "a-dummy-key"


def test_no_agent_inherits_the_api_key(rig):
    rig.worker("a", config="tls = false", env={"TEMPORAL_API_KEY": "a-dummy-key", "OTHER": "kept"})
    rig.submit({"job": "one"}).outcomes(0)
    ((_, env),) = rig.log("env")
    assert env["OTHER"] == "kept" and "TEMPORAL_API_KEY" not in env
