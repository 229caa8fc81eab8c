"""A revision in a clone of its own, which borrows the user's objects and changes nothing of theirs."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from batch.errors import ErrorKind, Refused, RowFailed, suggest
from batch.sandbox.changes import NEW_MODE, File, store
from batch.sandbox.credentials import without_credentials
from batch.sandbox.policy import Mount
from batch.sandbox.process import capture
from batch.sandbox.tree import user_env
from batch.text import one_line


async def git(folder: str, *arguments: str) -> str:
    env = user_env() | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        code, output, errors = await capture(["git", *arguments], cwd=folder, env=env, limit=2**28)
    except OSError as error:
        raise RowFailed(ErrorKind.SETUP_FAILED, f"git cannot be run: {error}") from None
    if code:
        raise RowFailed(ErrorKind.SETUP_FAILED, one_line(_without_passwords(errors), 500))
    return os.fsdecode(output).removesuffix("\n")


@dataclass(frozen=True)
class Clone:
    repository: "Repository"
    commit: str
    root: str
    workspace: str  # The root, or the folder in it that the user named.
    objects_seen_at: str  # In a sandbox the clone may hide the user's objects, so they are seen at a second path.
    config: bytes

    def mounts(self, *, copied: bool) -> list[Mount]:
        """What git needs beside the workspace, which may be a copy of the clone's."""
        top, objects = self.repository.top, f"{self.repository.git_dir}/objects"
        mounts = [Mount(objects, self.objects_seen_at)]
        if not objects.startswith(top + "/"):
            mounts.append(Mount(objects, objects))
        if self.workspace != self.root:
            mounts.append(Mount(self.root, top, writable=True))
        elif copied:
            mounts.append(Mount(f"{self.root}/.git", f"{top}/.git", writable=True))
        return mounts

    def disarm(self) -> None:
        """Before a command with the user's rights: git runs programs that these name, and a worker could write them."""
        shutil.rmtree(f"{self.root}/.git/hooks", ignore_errors=True)
        store(self.root, ".git/config", File(self.config, NEW_MODE))


@dataclass(frozen=True)
class Repository:
    top: str
    git_dir: str
    object_format: str
    refs: str  # In the format of packed-refs.
    remotes: dict[str, str]

    @staticmethod
    async def around(workspace: str, fetch: str | None) -> "Repository":
        try:
            places = ("--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-object-format")
            top, git_dir, object_format = (await git(workspace, "rev-parse", *places)).split("\n")
            refs = await git(top, "for-each-ref", "--format=%(objectname) %(refname)")
            remotes = {name: await git(top, "remote", "get-url", name) for name in (await git(top, "remote")).split()}
        except RowFailed as failure:
            raise Refused(f"--checkout needs a git repository: {failure.message}. Name it with --workspace.") from None
        if fetch and fetch not in remotes and (fetch[0] == "-" or not re.search("[/:]", fetch)):
            raise Refused(f"The repository has no remote {fetch!r}.{suggest(fetch, remotes)} See `git remote`.")
        return Repository(os.path.realpath(top), os.path.realpath(git_dir), object_format, refs, remotes)

    async def check_out(self, revision: str, fetch: str | None, workspace: str, folder: str) -> Clone:
        clone, objects_seen_at = f"{folder}/clone", f"{folder}/objects"
        os.mkdir(objects_seen_at)
        if not revision or revision[0] in "-+" or re.search(r"[:*\x00-\x1f]", revision):
            raise RowFailed(ErrorKind.SETUP_FAILED, f"{revision!r} is not a revision")
        await git(self.top, "init", "--quiet", "--template=", f"--object-format={self.object_format}", clone)
        own = Path(clone, ".git")
        (own / "objects/info/alternates").write_text(f"{self.git_dir}/objects\n{objects_seen_at}\n")
        (own / "packed-refs").write_bytes(os.fsencode(self.refs and self.refs + "\n"))
        if os.path.exists(shallow := f"{self.git_dir}/shallow"):
            shutil.copy(shallow, own)
        # The user's settings bring credentials and filters. They are lent to these commands and never to the clone.
        settings = [f"include.path={self.git_dir}/config", "core.hooksPath=/dev/null", "core.fsmonitor=false"]
        settings += ("core.sparseCheckout=false", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false")
        in_clone = [f"--git-dir={own}", f"--work-tree={clone}", *(word for each in settings for word in ("-c", each))]
        try:
            if fetch:
                wanted = revision.removeprefix(f"{fetch}/")
                await git(self.top, *in_clone, "fetch", "--quiet", "--no-tags", "--refmap=", "--", fetch, wanted)
                commit = await git(self.top, *in_clone, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
            else:
                commit = await git(self.top, "rev-parse", "--verify", f"{revision}^{{commit}}")
            await git(self.top, *in_clone, "checkout", "--quiet", "--detach", commit)
        except RowFailed as failure:
            raise RowFailed(ErrorKind.SETUP_FAILED, f"cannot check out {revision!r}: {failure.message}") from None
        (own / "FETCH_HEAD").unlink(missing_ok=True)
        for name, url in self.remotes.items():
            await git(clone, "config", f"remote.{name}.url", _without_passwords(url))
        inside = os.path.normpath(f"{clone}/{os.path.relpath(workspace, self.top)}")
        if os.path.realpath(inside) != inside or os.path.isfile(inside):
            raise RowFailed(ErrorKind.SETUP_FAILED, f"the workspace is not a folder in {revision!r}")
        os.makedirs(inside, exist_ok=True)
        return Clone(self, commit, clone, inside, objects_seen_at, (own / "config").read_bytes())


def _without_passwords(text: str) -> str:
    return without_credentials(text)
