"""A revision in a clone of its own, which borrows the user's objects and changes nothing of theirs."""

import asyncio
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from batch.core.changes import File, store
from batch.core.errors import ErrorKind, Refused, RowFailed, suggest
from batch.core.text import one_line
from batch.sandbox.policy import Mount
from batch.sandbox.process import capture
from batch.workspace.secrets.credentials import without_credentials
from batch.workspace.tree import user_env

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--refmap=")


async def git(folder: str, *arguments: str) -> str:
    env = user_env() | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        code, output, errors = await capture(["git", *arguments], cwd=folder, env=env, limit=2**28)
    except OSError as error:
        raise RowFailed(ErrorKind.SETUP_FAILED, f"git cannot be run: {error}") from None
    if code:
        raise RowFailed(ErrorKind.SETUP_FAILED, one_line(without_credentials(errors), 500))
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
        if fetched := self.repository.fetched:
            mounts.append(Mount(f"{fetched}/.git/objects", f"{fetched}/.git/objects"))
        if self.workspace != self.root:
            mounts.append(Mount(self.root, top, writable=True))
        elif copied:
            mounts.append(Mount(f"{self.root}/.git", f"{top}/.git", writable=True))
        return mounts

    def disarm(self) -> None:
        """Before a command with the user's rights: git runs programs that these name, and a worker could write them."""
        shutil.rmtree(f"{self.root}/.git/hooks", ignore_errors=True)
        store(self.root, ".git/config", File.of(self.config))


@dataclass(frozen=True)
class Repository:
    top: str
    git_dir: str
    object_format: str
    refs: str  # Those that rows see, in the format of packed-refs.
    remotes: dict[str, str]
    fetched: str | None = None  # A repository of ours, with what the remote has and the user lacks.

    @staticmethod
    async def around(workspace: str, fetch: str | None) -> "Repository":
        try:
            places = ("--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-object-format")
            top, git_dir, object_format = (await git(workspace, "rev-parse", *places)).split("\n")
            refs = await _refs_of(top)
            remotes = {name: await git(top, "remote", "get-url", name) for name in (await git(top, "remote")).split()}
        except RowFailed as failure:
            raise Refused(f"--checkout needs a git repository: {failure.message}. Name it with --workspace.") from None
        if fetch and fetch not in remotes and (fetch[0] == "-" or not re.search("[/:]", fetch)):
            raise Refused(f"The repository has no remote {fetch!r}.{suggest(fetch, remotes)} See `git remote`.")
        return Repository(os.path.realpath(top), os.path.realpath(git_dir), object_format, refs, remotes)

    async def updated(self, remote: str, folder: str, seconds: float) -> "Repository":
        """With the remote's branches as they are now. What that takes is fetched into a new folder."""
        in_folder, name = await self._borrow(folder), self._name_of(remote)
        # As a pattern, because a remote need not have a HEAD.
        wanted = (f"+refs/heads/*:refs/remotes/{name}/*", f"+HEAD*:refs/remotes/{name}/HEAD*")
        # A shallow history may not reach back to where a row's revision left its base.
        whole = ["--unshallow"] if os.path.exists(f"{folder}/.git/shallow") else []
        try:
            async with asyncio.timeout(seconds):
                await git(self.top, *in_folder, *_FETCH, "--prune", *whole, "--", remote, *wanted)
        except (RowFailed, TimeoutError) as error:
            reason = error.message if isinstance(error, RowFailed) else f"it took over {seconds:g} s"
            shown = without_credentials(remote)
            raise Refused(f"Cannot fetch from {shown}: {reason}. Check that `git ls-remote {shown}` works.") from None
        return replace(self, refs=await _refs_of(folder), fetched=folder)

    async def check_out(self, revision: str, fetch: str | None, workspace: str, folder: str) -> Clone:
        clone, objects_seen_at = f"{folder}/clone", f"{folder}/objects"
        os.mkdir(objects_seen_at)
        if not revision or revision[0] in "-+" or re.search(r"[:*\x00-\x1f]", revision):
            raise RowFailed(ErrorKind.SETUP_FAILED, f"{revision!r} is not a revision")
        in_clone, own = await self._borrow(clone, objects_seen_at), Path(clone, ".git")
        try:
            if fetch:
                commit = await self._fetch(revision, fetch, in_clone)
            else:
                commit = await git(self.top, "rev-parse", "--verify", f"{revision}^{{commit}}")
            await git(self.top, *in_clone, "checkout", "--quiet", "--detach", commit)
        except RowFailed as failure:
            raise RowFailed(ErrorKind.SETUP_FAILED, f"cannot check out {revision!r}: {failure.message}") from None
        (own / "FETCH_HEAD").unlink(missing_ok=True)
        for name, url in self.remotes.items():
            await git(clone, "config", f"remote.{name}.url", without_credentials(url))
        inside = os.path.normpath(f"{clone}/{os.path.relpath(workspace, self.top)}")
        if os.path.realpath(inside) != inside or os.path.isfile(inside):
            raise RowFailed(ErrorKind.SETUP_FAILED, f"the workspace is not a folder in {revision!r}")
        os.makedirs(inside, exist_ok=True)
        return Clone(self, commit, clone, inside, objects_seen_at, (own / "config").read_bytes())

    async def _borrow(self, folder: str, *more_objects: str) -> list[str]:
        """Makes a repository with these refs and no objects of its own. Gives the arguments for git to work in it."""
        await git(self.top, "init", "--quiet", "--template=", f"--object-format={self.object_format}", folder)
        own, lenders = Path(folder, ".git"), [self.git_dir, *([f"{self.fetched}/.git"] if self.fetched else [])]
        stores = [*(f"{lender}/objects" for lender in lenders), *more_objects]
        (own / "objects/info/alternates").write_text("".join(f"{store}\n" for store in stores))
        (own / "packed-refs").write_bytes(os.fsencode(self.refs and self.refs + "\n"))
        if os.path.exists(shallow := f"{lenders[-1]}/shallow"):
            shutil.copy(shallow, own)
        # The user's settings bring credentials and filters. They are lent to these commands and never to the clone.
        settings = [f"include.path={self.git_dir}/config", "core.hooksPath=/dev/null", "core.fsmonitor=false"]
        settings += ("core.sparseCheckout=false", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false")
        return [f"--git-dir={own}", f"--work-tree={folder}", *(word for each in settings for word in ("-c", each))]

    async def _fetch(self, revision: str, remote: str, in_clone: list[str]) -> str:
        """Gives the commit. A branch is here already."""
        name = self._name_of(remote)
        wanted = revision.removeprefix(f"{name}/")
        if branch := re.search(rf"(?m)^(\w+) {re.escape(f'refs/remotes/{name}/{wanted}')}$", self.refs):
            return branch[1]
        await git(self.top, *in_clone, *_FETCH, "--", remote, wanted)
        return await git(self.top, *in_clone, "rev-parse", "--verify", "FETCH_HEAD^{commit}")

    def _name_of(self, remote: str) -> str:
        """The name under which rows see the branches of a remote, which may be given as a URL."""
        if remote in self.remotes:
            return remote
        same = [name for name, url in self.remotes.items() if _place(url, self.top) == _place(remote, self.top)]
        if "origin" in same or (not same and "origin" not in self.remotes):
            return "origin"
        return same[0] if same else "fetched"


async def _refs_of(folder: str) -> str:
    return await git(folder, "for-each-ref", "--format=%(objectname) %(refname)")


def _place(url: str, top: str) -> str:
    """The same for the ways of writing one repository's address."""
    url = url.removeprefix("file://")
    on_host = re.fullmatch(r"\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/(.*)|(?:[^/:]*@)?([^/:]+):/?(.*)", url)
    place = "/".join(filter(None, on_host.groups())) if on_host else os.path.realpath(os.path.join(top, url))
    return place.rstrip("/").removesuffix(".git").rstrip("/")
