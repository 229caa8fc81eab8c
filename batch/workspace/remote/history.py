"""A repository as the nodes get it: what its refs lead to, and its index. No stash, hook, remote or credential."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batch.core.errors import ErrorKind, RowFailed
from batch.core.text import one_line
from batch.sandbox import process
from batch.workspace.checkout import git
from batch.workspace.remote.cache import FOLDER
from batch.workspace.remote.files import Item, Items, item_at, made_of
from batch.workspace.tree import user_env

_SECONDS = 3600
_SETTINGS = ("core.autocrlf", "core.eol", "core.filemode")


@dataclass(frozen=True)
class History:
    items: Items  # By their names in .git.
    tips: frozenset[str]


async def history_of(top: str, packs: str, beyond: History | None = None) -> History:
    """Its objects are packed into the folder `packs`, less those that `beyond` has."""
    asked = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-object-format")
    own, common, object_format = (await git(top, "rev-parse", *asked)).split("\n")
    refs = (await git(top, "for-each-ref", "--format=%(objectname) %(refname)")).splitlines()
    refs = [line for line in refs if not line.endswith(" refs/stash")]
    commit = await _if_any(top, "rev-parse", "--verify", "--quiet", "HEAD")
    branch = await _if_any(top, "symbolic-ref", "--quiet", "HEAD")
    tips = frozenset(filter(None, [commit, *(line.partition(" ")[0] for line in refs)]))
    # Asking for the index's objects packs every file again, however many of them `beyond` has.
    staged = not beyond or bool(await git(top, "diff-index", "--cached", "--name-only", "HEAD"))
    await _pack(top, packs, [*tips, *(f"^{tip}" for tip in (beyond.tips if beyond else ()))], staged)
    texts = {
        "HEAD": f"ref: {branch}\n" if branch else f"{commit}\n",
        "packed-refs": "".join(f"{line}\n" for line in refs),
        "config": await _config(top, object_format),
    }
    items = {name: made_of(os.fsencode(text)) for name, text in texts.items()}
    items |= {"refs": Item(FOLDER), "info/exclude": made_of(await _excludes(top, common))}
    # Held as bytes, because git may rewrite them while the job runs.
    for path in (Path(own, "index"), *Path(own).glob("sharedindex.*"), Path(common, "shallow")):
        with suppress(FileNotFoundError):
            items[path.name] = made_of(path.read_bytes())
    for name in os.listdir(packs):
        if item := await asyncio.to_thread(item_at, f"{packs}/{name}"):
            items[f"objects/pack/{name}"] = item
    return History(items, tips)


async def top_of(folder: str) -> str | None:
    found = await _if_any(folder, "rev-parse", "--show-toplevel")
    return os.path.realpath(found) if found else None


async def _pack(top: str, packs: str, revisions: list[str], staged: bool) -> None:
    # Through stdout, because git would otherwise write in the user's .git first.
    script = 'git -c core.fsmonitor=false pack-objects "$@" > "$0" && git index-pack "$0"'
    flags = ["--stdout", "--quiet", "--revs", "--delta-base-offset", "--missing=allow-promisor"]
    argv = ["sh", "-c", script, f"{packs}/pack-{os.urandom(8).hex()}.pack", *flags, *["--indexed-objects"] * staged]
    wanted = "".join(f"{revision}\n" for revision in revisions).encode()
    ran = await process.run(argv, cwd=top, env=user_env(), timeout=_SECONDS, stdin=wanted)
    if ran.exit_code != 0:
        reason = one_line(ran.stopped or ran.output, 500)
        raise RowFailed(ErrorKind.SETUP_FAILED, f"git's history cannot be packed for the nodes: {reason}")


async def _config(top: str, object_format: str) -> str:
    lines = ["[extensions]", f"objectformat = {object_format}", "[core]", "repositoryformatversion = 1"]
    for key in _SETTINGS:
        if value := await _if_any(top, "config", key):
            lines.append(f"{key.removeprefix('core.')} = {json.dumps(value)}")
    return "".join(f"{line}\n" for line in lines)


async def _excludes(top: str, git_dir: str) -> bytes:
    """The user's own ignore files decide what is a by-product, as they do here."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    paths = [Path(top, await _if_any(top, "config", "--path", "core.excludesFile") or usual)]
    return b"\n".join(path.read_bytes() for path in [*paths, Path(git_dir, "info/exclude")] if path.is_file())


async def _if_any(folder: str, *arguments: str) -> str:
    try:
        return await git(folder, *arguments)
    except RowFailed:
        return ""
