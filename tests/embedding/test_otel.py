"""Spans and metrics, as OpenTelemetry's own SDK records them."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import attrs
import pytest
import trio
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

from supervisor import Job, aio, open_supervisor
from supervisor._cli._telemetry import with_telemetry
from supervisor.agents import Acp, Function
from supervisor.testing import Scripted, background, call, crash, fail, hang, say, spend
from tests.codex_acp.conftest import Stage
from tests.codex_acp.scripts import AcpSession

SECRET = "hunter2-hunter2"
AGENT = Path(__file__).parents[2] / "examples/native_agent.py"


class Sdk:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.tracers.get_tracer("app").start_as_current_span
        self.reader = InMemoryMetricReader()
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def paths(self):
        """Each span's name after those of its ancestors, in the order in which they ended."""
        spans = {span.context.span_id: span for span in self.exporter.get_finished_spans()}

        def path(span):
            return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return [path(span) for span in spans.values()]

    def counts(self):
        [resource] = self.reader.get_metrics_data().resource_metrics
        return {
            (metric.name, *point.attributes.values()): point.value
            for metric in resource.scope_metrics[0].metrics
            for point in metric.data.data_points
        }


@pytest.fixture
def sdk(monkeypatch):
    # The global providers can be set only once in a process.
    sdk = Sdk()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: sdk.tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: sdk.meters)
    return sdk


async def test_a_job_its_attempts_and_its_calls_nest_under_the_caller(sdk, autojump_clock):
    agent = Scripted(hang(), crash(), call(), spend(input=10, output=2, cost=0.5), say("Done."))
    async with open_supervisor() as supervisor:
        with sdk.span("request"):
            supervisor.start(Job("Go", id="a", agent=agent, model="m", labels={"user": "x"}))

    job = "request > invoke_agent scripted"
    attempt = [f"{job} > attempt > execute_tool shell", f"{job} > attempt"]
    assert sdk.paths() == ["request", *attempt, *attempt, job]
    [span] = sdk.named("invoke_agent scripted")
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "scripted",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "m",
        "gen_ai.conversation.id": "scripted",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.output_tokens": 2,
        "supervisor.job.id": "a",
        "supervisor.label.user": "x",
        "supervisor.status": "succeeded",
        "supervisor.cost": 0.5,
    }
    assert (span.status.is_ok, [e.name for e in span.events]) == (True, ["supervisor.retry"])
    assert [s.attributes.get("error.type") for s in sdk.named("attempt")] == ["crash", None]
    stopped, healthy = sdk.named("execute_tool shell")
    assert (stopped.attributes["error.type"], stopped.status.is_ok) == ("stopped", False)
    assert "passed its deadline" in stopped.events[0].attributes["supervisor.reason"]
    assert (healthy.attributes["gen_ai.tool.name"], healthy.status.is_ok) == ("shell", True)
    assert sdk.counts() == {
        ("supervisor.jobs", "scripted", "succeeded"): 1,
        ("supervisor.stops", "scripted", "stop"): 1,
        ("supervisor.retries", "scripted", "retry"): 1,
        ("supervisor.tokens", "scripted", "input"): 10,
        ("supervisor.tokens", "scripted", "output"): 2,
        ("supervisor.cost", "scripted"): 0.5,
    }


async def test_each_turn_is_under_its_own_sender_and_no_span_stays_open(sdk, autojump_clock):
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation(
            "room", agent=Scripted(background("x", 5, kind="agent"))
        )
        for name in ("first", "second"):
            with sdk.span(name):
                await chat.send("Hello").wait()
    assert [path for path in sdk.paths() if "execute_tool" in path] == [
        f"{name} > invoke_agent scripted > attempt > execute_tool subagent"
        for name in ("first", "second")
    ]


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_a_functions_own_spans_are_under_its_attempt_and_its_calls(library, sdk):
    async def agent(ctx):
        with sdk.span("chat"):
            pass
        with ctx.tool_call("fetch"), sdk.span("GET"):
            pass

    async def main(opener):
        async with opener() as supervisor:
            with sdk.span("request"):
                await supervisor.run(Job("Go", agent=agent))

    if library == "trio":
        trio.run(main, open_supervisor)
    else:
        asyncio.run(main(aio.open_supervisor))
    attempt = "request > invoke_agent function > attempt"
    assert sdk.paths()[:2] == [f"{attempt} > chat", f"{attempt} > execute_tool fetch > GET"]


async def test_no_secret_reaches_a_span(sdk, autojump_clock):
    async def agent(ctx):
        with ctx.tool_call(SECRET, SECRET, command=SECRET):
            raise OSError(SECRET)

    job = Job(SECRET, id=SECRET, agent=agent, env={"TOKEN": SECRET}, labels={SECRET: SECRET})
    async with open_supervisor() as supervisor:
        await supervisor.run(attrs.evolve(job, model=SECRET))
    written = "".join(span.to_json() for span in sdk.exporter.get_finished_spans())
    assert SECRET not in written and "OSError: [secret]" in written
    assert "in agent" in sdk.named("attempt")[0].events[0].attributes["exception.stacktrace"]
    assert not sdk.named("invoke_agent function")[0].status.is_ok


async def test_a_fallback_is_counted_under_its_own_name(sdk, autojump_clock):
    async def first(ctx):
        raise OSError

    second = Scripted(spend(output=3), fail("login"))
    async with open_supervisor() as supervisor:
        await supervisor.run(Job("Go", agent=Function(first, fallback=[second]), attempts=1))
    assert sdk.counts()["supervisor.retries", "function", "fall_back"] == 1
    assert sdk.counts()["supervisor.tokens", "scripted", "output"] == 3


@pytest.mark.parametrize("span", ["invoke_agent scripted", "attempt", "execute_tool shell"])
async def test_a_sampler_that_raises_fails_no_job(span, sdk, caplog, autojump_clock):
    class Broken(ParentBased):
        def should_sample(self, context, trace_id, name, *rest, **more):
            assert name != span
            return super().should_sample(context, trace_id, name, *rest, **more)

    sdk.tracers = TracerProvider(Broken(ALWAYS_ON), shutdown_on_exit=False)
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Go", agent=Scripted(call(), say("Done."))))
    assert (outcome.status, outcome.attempts) == ("succeeded", 1)
    assert "OpenTelemetry failed" in caplog.text


def run_command(tmp_path, monkeypatch, *flags, prompt="$ echo hello", **variables):
    config = tmp_path / "config.toml"
    command = json.dumps([sys.executable, str(AGENT)])
    config.write_text(f'[agents.mine]\nkind = "native"\ncommand = {command}\n')
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    arguments = ["run", "--config", config, "--agent", "mine", "--json", prompt]
    done = subprocess.run(
        [sys.executable, *flags, "-m", "supervisor", *arguments], capture_output=True, text=True
    )
    assert json.loads(done.stdout)["status"] == "succeeded", done.stderr
    return done.stderr


@pytest.mark.slow
def test_the_command_line_exports_to_a_collector(tmp_path, monkeypatch):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    posted = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            posted[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            run_command(
                tmp_path,
                monkeypatch,
                OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
                OTEL_SERVICE_NAME="nightly",
                TRACEPARENT=f"00-{'ab' * 16}-{'cd' * 8}-01",
            )
        finally:
            server.shutdown()
    [resource] = ExportTraceServiceRequest.FromString(posted["/v1/traces"]).resource_spans
    spans = resource.scope_spans[0].spans
    assert [span.name for span in spans] == ["execute_tool sh", "attempt", "invoke_agent mine"]
    assert (spans[2].trace_id.hex(), spans[2].parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert "nightly" in str(resource.resource)
    assert b"supervisor.jobs" in posted["/v1/metrics"]


@pytest.mark.slow
def test_the_command_line_keeps_stdout_for_outcomes(tmp_path, monkeypatch):
    assert '"name": "attempt"' in run_command(tmp_path, monkeypatch, OTEL_TRACES_EXPORTER="console")


@pytest.mark.parametrize("disabled", ["false", "true"])
async def test_an_unknown_exporter_is_only_a_warning(disabled, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "typo")
    monkeypatch.setenv("OTEL_SDK_DISABLED", disabled)
    async with with_telemetry(open_supervisor()):
        assert ("no traces exporter named typo" in caplog.text) == (disabled == "false")


@pytest.mark.slow
def test_with_it_off_nothing_of_it_is_imported(tmp_path, monkeypatch):
    imported = run_command(tmp_path, monkeypatch, "-X", "importtime")
    assert "supervisor._runtime.jobs.runner" in imported
    assert not any(name in imported for name in ("opentelemetry", "._otel", "anyio"))


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gemini-2.5-pro", "gcp.gemini"),
        ("amazon-bedrock/claude-haiku-4-5", "aws.bedrock"),
        ("anthropic/claude-haiku-4-5", "anthropic"),
        ("my-own", None),
    ],
)
async def test_an_acp_agents_provider_is_known_by_its_model(sdk, tmp_path, model, provider):
    acp = AcpSession()
    script = acp.hello() + acp.new(models={"currentModelId": model}) + acp.prompted()
    async with open_supervisor() as supervisor:
        await supervisor.run(Job("Go", agent=Stage(tmp_path).agent(Acp, script + acp.answer())))
    [span] = sdk.named("invoke_agent acp")
    assert span.attributes.get("gen_ai.provider.name") == provider
