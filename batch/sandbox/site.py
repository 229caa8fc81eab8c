"""What the rows of a job share on one machine: the real tree, a sandbox, and a temporary folder of copies."""

import asyncio
import itertools
import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from batch.sandbox.backends import Backend, Unconfined, choose_backend
from batch.sandbox.changes import TEMPORARY
from batch.sandbox.checkout import Repository
from batch.sandbox.policy import Mount, Policy
from batch.sandbox.process import capture
from batch.sandbox.tree import Tree, ask_git, is_env_file
from batch.sandbox.view import Scan, View, scan

# It waits for the end of its stdin, so it also cleans up after a SIGKILL.
_JANITOR = 'cat; rm -rf "$0" || { sleep 1; chmod -R u+rwx "$0"; rm -rf "$0"; }'


class Site:
    def __init__(self, tree: Tree, env: Mapping[str, str], outside_env: Mapping[str, str]) -> None:
        self.tree, self.env, self.outside_env = tree, env, outside_env
        self.backend: Backend = Unconfined()
        self.repository: Repository | None = None
        self.covered: tuple[str, ...] = ()  # More folders that commands must not see,
        self.keys: tuple[str, ...] = ()  # and files.
        self._spare: list[View] = []
        self._numbers = itertools.count()
        self._janitor: subprocess.Popen[bytes] | None = None
        self._cleaning: set[asyncio.Task[object]] = set()

    async def prove_sandbox(self, *, private: bool) -> None:
        source = self.new_folder() if private else self.tree.root
        self.backend = await choose_backend(Policy(Mount(source, self.tree.root, private), self.new_folder(), self.env))

    def in_sight(self) -> list[str]:
        found = scan(self.tree.root, self.hidden)
        return [f"{self.tree.root}/{n}" for n in (*found.files, *found.shared) if not n.endswith(".git")]

    def close(self) -> None:
        if self._janitor and self._janitor.stdin:
            self._janitor.stdin.close()
            with suppress(subprocess.TimeoutExpired):  # Large copies go after we have.
                self._janitor.wait(0.5)

    def new_path(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"

    def new_folder(self) -> str:
        os.mkdir(path := self.new_path())
        return path

    def discard(self, folder: str) -> None:
        with suppress(OSError):  # Most are empty.
            return os.rmdir(folder)
        removing = capture(["sh", "-c", _JANITOR, folder], cwd="/", env=os.environ, limit=2**20)
        self._cleaning.add(task := asyncio.create_task(removing))
        task.add_done_callback(self._cleaning.discard)
        return None

    def borrow_view(self) -> View:
        return self._spare.pop() if self._spare else View(self.new_path())

    def give_back(self, view: View) -> None:
        self._spare.append(view)

    @cached_property
    def survey(self) -> Scan:
        """The real tree when a command first needed it."""
        return scan(self.tree.root, self.tree.own)

    @cached_property
    def hidden(self) -> frozenset[str]:
        """What no command sees: the job's own files, and git-ignored .env files."""
        return self.tree.own | _secrets(self.tree, self.survey)

    @cached_property
    def around(self) -> tuple[list[str], tuple[str, ...]]:
        """The folders beyond the workspace that git needs to read, and the secrets in them."""
        places = ("rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel")
        lines = "".join(ask_git(self.tree.root, *places) or []).splitlines()
        outside = [path for path in map(os.path.realpath, lines) if not self.tree.relative(path)]
        # Without the rest of the repository, git would report it all as deleted. But a home directory stays hidden.
        shown = [path for path in outside if not Tree(path).relative(os.path.realpath(os.path.expanduser("~")))]
        if lines and (top := os.path.realpath(lines[-1])) in shown:
            secrets = [f"{top}/{name}" for name in _secrets(Tree(top), scan(top))]
            return shown, tuple(path for path in secrets if not self.tree.relative(path))
        return shown, ()

    @cached_property
    def _folder(self) -> str:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="spawn-agents-", suffix=TEMPORARY))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._janitor = subprocess.Popen(  # type: ignore[call-overload]
            ["sh", "-c", _JANITOR, folder], stdin=subprocess.PIPE, cwd="/", start_new_session=True, **quiet
        )
        return folder


def _secrets(tree: Tree, survey: Scan) -> set[str]:
    env_files = set(filter(is_env_file, survey.files))
    return env_files and env_files - set(tree.files())
