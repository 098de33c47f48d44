import sys
from pathlib import Path

import pytest

from supervisor import InputError
from supervisor.tiebreakers import Anthropic, ClaudeCli, OpenAI
from tests.real_agents.mock_model import MockModel
from tests.tiebreakers.contract import KILL, Contract, hang


@pytest.fixture
def model():
    with MockModel(None, aside=lambda _: KILL) as model:
        yield model


class SdkContract(Contract):
    @pytest.fixture
    def tiebreaker(self, model):
        return self.make(base_url=model.url)

    async def test_the_users_own_key_goes_only_to_the_default_server(self, model, monkeypatch):
        monkeypatch.setenv(f"{self.prefix}_API_KEY", "my-own-key")
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "my-own-token")
        await hang(self.make(base_url=model.url))
        assert "my-own" not in str(model.requests.pop()["headers"])
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN")
        monkeypatch.setenv(f"{self.prefix}_BASE_URL", model.url)
        await hang(self.make())
        assert "my-own-key" in str(model.requests.pop()["headers"])

    async def test_another_server_gets_its_own_key_and_nothing_of_the_users(
        self, model, monkeypatch
    ):
        for name in ("AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
            monkeypatch.setenv(f"{self.prefix}_{name}", "my-own")
        headers = "X-Team: my-own\nAuthorization: Bearer my-own\nX-Api-Key: my-own"
        monkeypatch.setenv(f"{self.prefix}_CUSTOM_HEADERS", headers)
        await hang(self.make(base_url=model.url, api_key="its-key"))
        sent = str(model.requests.pop()["headers"])
        assert "its-key" in sent and "my-own" not in sent

    async def test_its_own_variable_comes_before_the_one_that_agents_read(self, model, monkeypatch):
        monkeypatch.setenv(f"{self.prefix}_BASE_URL", model.url)
        assert self.make().key_variable == f"{self.prefix}_API_KEY"
        monkeypatch.setenv(f"{self.prefix}_API_KEY", "the-agents-key")
        monkeypatch.setenv("SUPERVISOR_TIEBREAKER_KEY", "its-key")
        await hang(self.make())
        sent = str(model.requests.pop()["headers"])
        assert "its-key" in sent and "the-agents-key" not in sent
        await hang(self.make(base_url=model.url))
        assert "its-key" not in str(model.requests.pop()["headers"])

    async def test_a_password_in_the_url_is_sent(self, model):
        await hang(self.make(base_url=model.url.replace("//", "//me:word@")))
        assert "Basic bWU6d29yZA==" in str(model.requests.pop()["headers"])

    async def test_a_key_can_come_from_a_named_variable(self, model, monkeypatch):
        tiebreaker = self.make(base_url=model.url, api_key_env="GATEWAY")
        with pytest.raises(InputError, match="set GATEWAY"):
            tiebreaker.check()
        monkeypatch.setenv("GATEWAY", "gateway-key")
        tiebreaker.check()
        await hang(tiebreaker)
        assert "gateway-key" in str(model.requests[0]["headers"])
        assert "gateway-key" in tiebreaker.secrets.values()

    def test_a_missing_sdk_names_its_extra(self, tiebreaker, monkeypatch):
        monkeypatch.setitem(sys.modules, tiebreaker.kind, None)
        with pytest.raises(InputError, match=rf"trio-agent-supervisor\[{tiebreaker.kind}\]"):
            tiebreaker.check()

    def test_its_repr_holds_no_key(self):
        assert "sk-123456" not in repr(self.make(api_key="sk-123456"))


class TestAnthropic(SdkContract):
    prefix, make = "ANTHROPIC", Anthropic


class TestOpenAI(SdkContract):
    prefix = "OPENAI"

    def make(self, **fields):
        return OpenAI(model="small", **fields)


class TestClaudeCli(Contract):
    @pytest.fixture
    def tiebreaker(self, model):
        fake = Path(__file__).with_name("fake_cli.py")
        return ClaudeCli(command=[sys.executable, "-IS", fake, model.url])

    async def test_a_crash_is_quoted(self):
        [decision] = await hang(ClaudeCli(command=["sh", "-c", "echo unknown option >&2; exit 3"]))
        assert "exited with code 3: unknown option" in decision.reason

    def test_a_missing_program_is_named(self):
        with pytest.raises(InputError, match=r"no such program.*claude"):
            ClaudeCli().check()
