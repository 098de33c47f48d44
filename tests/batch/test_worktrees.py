import subprocess

import pytest

GIT = "git -c user.name=test -c user.email=test@localhost"


@pytest.fixture
def repo(tmp_path):
    (repo := tmp_path / "repo").mkdir()
    sh(repo, f"git init -q && echo base > file && git add file && {GIT} commit -qm base")
    return repo


def sh(folder, command):
    return subprocess.check_output(command, shell=True, cwd=folder, text=True)


def worktree(repo, id):
    (found,) = repo.parent.glob(f"repo.worktrees/*/{id}")
    return found


def test_each_job_has_its_own_and_a_failures_work_is_kept(project, repo):
    project.write(
        a=(f"echo a > file && {GIT} commit -qam a", {"cwd": "repo"}),
        b=("echo uncommitted > file; exit 1", {"cwd": "repo"}),
        c=("cp file seen", {"cwd": "repo", "after": ["a"]}),
    )
    statuses = project.finish(project.start("--worktrees"))[1]
    assert statuses == {"a": "succeeded", "b": "failed", "c": "succeeded"}
    assert (repo / "file").read_text() == "base\n" and sh(repo, "git status --short") == ""
    assert (worktree(repo, "b") / "file").read_text() == "uncommitted\n"
    assert (worktree(repo, "c") / "seen").read_text() == "a\n"
    assert len(sh(repo, "git branch --list 'supervisor/*'").splitlines()) == 3


def test_a_lock_that_a_killed_git_left_is_cleared_for_the_retry(project, repo):
    dies = "touch tried $(git rev-parse --git-dir)/index.lock; exit 1"
    line = f"if test -e tried; then git add tried; else {dies}; fi"
    project.write(a=(line, {"cwd": "repo", "attempts": 2}))
    assert project.finish(project.start("--worktrees"))[:2] == (0, {"a": "succeeded"})


def test_an_id_cannot_lead_out_of_the_folder(project, repo):
    project.write(**{"../../x y": ("touch here", {"cwd": "repo"})})
    assert project.finish(project.start("--worktrees"))[0] == 0
    assert (worktree(repo, "x-y-*") / "here").exists()


def test_a_folder_with_no_commit_is_refused(project):
    project.write(a="touch ran")
    code, _, err = project.finish(project.start("--worktrees"))
    assert code == 2 and "worktrees need a git commit" in err
    assert not (project.folder / "ran").exists()
