"""Whatever an agent does with git, and whatever the user does meanwhile."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from supervisor import Job, open_supervisor

AGENTS_STEPS = (
    "echo more >>f",
    "mkdir -p new && echo $RANDOM >new/file",
    "rm -f g",
    "git mv g moved",
    "chmod +x f",
    "ln -sf f link",
    "echo 1 >forced.log && git add -f forced.log",
    "echo 1 >ignored.log",
    "git rm -q --cached g && echo g >>.gitignore",
    "git add -A",
    "git add -A && git commit -qm work",
    "git commit -qa --amend --no-edit",
    "git reset -q --hard HEAD~",
    "git reset -q --soft HEAD~",
    "git stash -u",
    "git stash pop",
    "git switch -qc feature",
    "git switch -q other",
    "git switch -q --detach",
    "git checkout -q --orphan orphan",
    "git merge -q --no-edit other",
    "git rebase -q other",
    "git cherry-pick other",
    "git branch -D other; git branch -f main HEAD; git tag -d v1; git tag v2",
    "git config user.name Bot; git remote remove origin; touch .git/hooks/pre-push",
    "git reflog expire --expire=now --all && git gc -q --prune=now",
    "git clean -qfdx",
    "git worktree add -q --detach $TMP/extra",
)
USERS_STEPS = (
    "echo mine >>f",
    "echo mine >>f && git stash -q",
    "echo later >later && git add later && git commit -qm later",
    "git commit -q --amend -m reworded",
    "git reset -q --hard HEAD~",
    "git switch -qc experiment",
    "git reflog expire --expire=now --all && git gc -q --prune=now",
)
BEGINNING = """
git init -qb main . && echo '*.log' >.gitignore && seq 9 >f && git add . && git commit -qm one
git switch -qc other && echo other >o && echo other >>f && git add . && git commit -qm other
git switch -q main && echo g >g && git add . && git commit -qm two && git tag v1
git remote add origin ../nowhere && echo unfinished >>g && git stash -q
"""


def sh(folder, script, **variables):
    env = {**os.environ, "TMP": str(Path(folder).parent), **variables}
    done = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    return done.stdout.strip()


def users_state(repo):
    """All that the user has, apart from objects, our own records and our own refs."""
    refs = sh(repo, "git for-each-ref; git stash list").splitlines()
    ours = ("refs/supervisor/", "refs/heads/supervisor/", "refs/heads/morning")
    skipped = (
        ".git/objects/",
        ".git/supervisor/",
        *(f".git/{at}{ref}" for ref in ours for at in ("", "logs/")),
    )
    files = {
        name: hashlib.sha256(path.read_bytes()).digest()
        for path in repo.rglob("*")
        if path.is_file() and not (name := str(path.relative_to(repo))).startswith(skipped)
    }
    return [line for line in refs if not any(ref in line for ref in ours)], files


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.just("agent"), st.sampled_from(AGENTS_STEPS))
        | st.tuples(st.just("user"), st.sampled_from(USERS_STEPS)),
        min_size=2,
        max_size=10,
    )
)
@example([("agent", step) for step in AGENTS_STEPS])
@example([("agent", "rm g"), *(("user", step) for step in USERS_STEPS), ("agent", "echo 1 >>f")])
def test_the_result_is_the_agents_tree_and_the_users_repository_is_as_it_was(lab, steps):
    repo = Path(tempfile.mkdtemp(dir=lab.folder), "repo")
    repo.mkdir()
    sh(repo, BEGINNING)
    base = sh(repo, "git rev-parse HEAD")
    seen = {"user": users_state(repo)}

    def act(cwd):
        for who, step in steps:
            if who == "user":
                assert users_state(repo) == seen["user"]
            sh(cwd if who == "agent" else repo, step)
            if who == "user":
                seen["user"] = users_state(repo)
        index = str(repo.parent / "index")
        seen["tree"] = sh(
            cwd, f"cp -p .git/index {index} && git add -A && git write-tree", GIT_INDEX_FILE=index
        )

    async def agent(ctx):
        await trio.to_thread.run_sync(act, ctx.cwd)
        return "Done"

    async def main():
        async with open_supervisor() as supervisor:
            job = Job(
                "Work", agent=agent, cwd=repo, worktree=True, attempts=1, check="touch litter"
            )
            outcome = await supervisor.run(job)
            assert outcome.status == "succeeded", outcome.cause
            await trio.run_process(["git", "branch", "morning", base], cwd=repo)
            (step,) = await supervisor.merge(outcome.id, into="morning")
            assert step.verdict in ("merged", "unchanged"), step

    trio.run(main)
    assert users_state(repo) == seen["user"]
    assert len(seen["tree"]) == 40 and sh(repo, "git rev-parse morning^{tree}") == seen["tree"]
    assert sh(repo, "git fsck --no-dangling 2>&1 | grep -E 'missing|broken|error'") == ""
