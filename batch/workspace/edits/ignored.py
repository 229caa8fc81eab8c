"""Which of the files that commands wrote are by-products, not edits."""

import os
import re
from collections.abc import Collection, Set
from fnmatch import fnmatchcase
from pathlib import PurePath

from batch.workspace.tree import Tree, ask_git

# For projects that have no .gitignore, or one that misses these.
_CACHES = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.tox|\.nox|\.?venv|node_modules|[^/]+\.egg-info)/"
    r"|\.py[co]$|(^|/)\.coverage$"
)


def by_products(names: Set[str], source: str, copy: str) -> set[str]:
    """Judged by the source's git where there is one, because it knows what is tracked and every ignore file."""
    new = {name for name in names if not os.path.lexists(f"{source}/{name}")}
    caches = set(filter(_CACHES.search, new))
    if not (rest := names - caches):
        return caches
    answer = ask_git(source, "check-ignore", "-z", "--stdin", names=["./", *(f"./{name}" for name in rest)])
    # An outer repository that ignores the whole workspace has no view on what is in it.
    if answer is None or "./" in answer:
        return caches | (rest - set(Tree(copy).files()) - set(Tree(source).files()))
    ignored = caches | {name.removeprefix("./") for name in answer}
    if any(name.rpartition("/")[2] == ".gitignore" for name in rest):  # Rules that only the copy has.
        ignored |= new - set(Tree(copy).files())
    return ignored


def without_caches(names: Collection[str], root: str) -> set[str]:
    """Build tools mark their caches with this file."""
    folders = {str(folder) for name in names for folder in PurePath(name).parents[:-1]}
    tagged = tuple(f"{folder}/" for folder in folders if os.path.exists(f"{root}/{folder}/CACHEDIR.TAG"))
    return {name for name in names if not _CACHES.search(name) and not name.startswith(tagged)}


def is_asked_for(name: str, task: str, keep: Collection[str], *, is_new: bool) -> bool:
    """By its path. A new file also by its own name, or by its folder with a slash at the end."""
    if any(f"{name}/".startswith(f"{os.path.normpath(each)}/") or fnmatchcase(name, each) for each in keep):
        return True
    forms = [name]
    if is_new and not _CACHES.search(name):
        forms += [PurePath(name).name, *(f"{folder}/" for folder in PurePath(name).parents[:-1])]
    alone = r"(?:(?<![\w.-])(?<![\w-]/)|(?<=\./)){}(?![\w/-]|\.\w)"
    return any(form in task and re.search(alone.format(re.escape(form)), task) for form in forms)


def may_replace(name: str, deleted: str) -> bool:
    """As a.csv.gz and a.parquet do a.csv."""
    stem = PurePath(deleted).name.lstrip(".").partition(".")[0]
    return bool(re.match(rf"\.?{re.escape(stem)}(?![A-Za-z0-9])", PurePath(name).name))
