"""The page, in front of the real Claude Code."""

import subprocess

from playwright.sync_api import expect

from tests.browser.support import button, with_view
from tests.real_agents.rig import Rig

OPTIONS = [{"label": label, "description": label} for label in ("red", "blue")]
QUESTION = {"question": "mark-q?", "header": "Colour", "options": OPTIONS, "multiSelect": False}


def test_a_question_is_answered_and_a_call_approved(page, tmp_path):
    with Rig(tmp_path) as rig:
        ask = rig.call("q", ("AskUserQuestion", {"questions": [QUESTION]}))
        run = ["run", rig.plan(ask, rig.shell("deploy")), "--permissions", "ask", "--ui"]
        options = {"env": rig.env, "cwd": rig.project, "stdin": subprocess.DEVNULL}
        with with_view(*run, **options) as (process, url):
            page.goto(url)
            expect(page.locator(".request")).to_contain_text("mark-q?")
            page.get_by_label("Your answer").fill("teal, please")
            button(page, "Answer").click()
            expect(page.locator(".request pre")).to_contain_text("../mark-deploy")
            assert rig.times("deploy") == []
            button(page, "Approve").click()
            expect(page.locator("tbody .badge")).to_have_text("succeeded")
            assert process.wait(30) == 0
    assert len(rig.times("deploy-end")) == 1
    assert "teal, please" in rig.conversations[-1]
