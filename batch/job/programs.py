"""Which programs and scripts a command line starts, as far as can be told without running it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby

UNKNOWN = "$"  # Stands for a cell, which is as unknown as a variable.
SHELLS = r"sh|bash|zsh|dash|ksh|fish"
_NOT_LITERAL = re.compile(r"[$`*?]|^~")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "time"}
_BUILT_IN = re.compile(
    r"[.:\[]\[?|alias|case|cd|command|declare|echo|eval|exec|exit|export|false|for|function|getopts|hash|let|local|"
    r"mapfile|printf|pushd|read|readarray|readonly|set|shift|shopt|source|test|trap|true|type|typeset|ulimit|umask|unset"
)


@dataclass(frozen=True)
class Started:
    word: str
    folder: str = "."  # Where it is started, from the workspace.
    is_script: bool = False  # An interpreter reads it.
    needed: bool = True  # The command surely fails if it is not there at the start.

    @property
    def is_path(self) -> bool:
        """Or else it is looked for on PATH."""
        return self.is_script or "/" in self.word

    @property
    def path(self) -> str:
        return os.path.normpath(os.path.join(self.folder, self.word))


@dataclass(frozen=True)
class _Syntax:
    """Patterns for the words that may come between a program and what it runs."""

    valued: str = ""  # Options whose value is the next word.
    no_script: str = ""  # Options with which no file is run: the code is given inline, or is only looked at.
    skipped: str = ""


_INTERPRETERS = {
    SHELLS: _Syntax(r"[-+][a-z]*[oO]|--rcfile", r"-[a-z]*[cns][a-z]*"),
    r"\.|source": _Syntax(),
    r"(python|pypy)[\d.]*t?": _Syntax(r"-[a-zA-Z]*[WX]", r"-[bBdEiIOPqsSuvx]*[cm].*"),
    r"node(js)?|tsx|ts-node": _Syntax(
        r"-[rC]|--(require|import|loader|conditions|env-file)", r"-[epc]+|--(eval|print|check|test|run)(=.*)?"
    ),
    r"deno|bun": _Syntax(r"-c|--config|--import-map", r"-[ep]|--eval", "run"),
    r"ruby|perl": _Syntax(r"-[Ir]", r"-[a-z]*[ceE]"),
    r"php|lua|Rscript": _Syntax(r"-d", r"-[elr]"),
}
_WRAPPERS = {
    "env": _Syntax(r"-u|--unset", r"-[CS].*|--(chdir|split-string).*", _ASSIGNMENT.pattern + ".*"),
    "timeout": _Syntax(r"-[ks]|--(kill-after|signal)", skipped=r"[\d.]+[smhd]?"),
    "nice|nohup|time|exec|stdbuf": _Syntax(r"-[anfoie]"),
}
# These find programs in an environment of their own.
_RUNNERS = {
    "uv|poetry|pipenv|pdm|hatch|pixi|conda|coverage|bundle|npx|npm|pnpm|yarn": _Syntax(
        r"-[pnw]|--(with|with-editable|with-requirements|python|project|package|extra|group|env-file|name|source)",
        r"-[mcC]|--(module|directory|cwd|prefix)(=.*)?",
        "run|exec",
    )
}


def started_by(argv: Sequence[str]) -> list[Started]:
    """Less those whose name comes from a cell or a variable."""
    return [each for each in _started(list(argv), Started("")) if not _NOT_LITERAL.search(each.path)]


def is_interpreter(word: str) -> bool:
    return _syntax_of(word, _INTERPRETERS) is not None


def _started(words: list[str], place: Started) -> Iterator[Started]:
    if not words:
        return
    yield replace(place, word=words[0])
    if syntax := _syntax_of(words[0], _INTERPRETERS):
        yield from _interpreted(words, syntax, place)
    elif syntax := _syntax_of(words[0], _WRAPPERS):
        if rest := _operands(words, syntax):
            plain = not any(word.startswith(("-", "PATH=")) for word in words[: -len(rest)])
            yield from _started(rest, replace(place, needed=place.needed and plain))
    elif (syntax := _syntax_of(words[0], _RUNNERS)) and (rest := _operands(words, syntax)):
        if rest[0].endswith(".py") and "run" in words[: -len(rest)]:
            yield replace(place, word=rest[0], is_script=True)
        elif words[0] == "npx" or {"run", "exec"} & {*words[: -len(rest)]}:
            yield from _started(rest, replace(place, needed=False))


def _interpreted(words: list[str], syntax: _Syntax, place: Started) -> Iterator[Started]:
    name = os.path.basename(words[0])
    if rest := _operands(words, syntax):
        # A word with no suffix may be an option's value, a subcommand, or a name that the interpreter completes.
        surely = bool(re.search(r"\.[a-zA-Z]+$", rest[0]))
        yield replace(place, word=rest[0], is_script=True, needed=place.needed and surely)
    elif rest := _operands(words, replace(syntax, no_script="")):
        options = " ".join(words[1 : -len(rest)])
        if re.fullmatch(SHELLS, name) and re.search(r"(^| )-[a-z]*c", options):
            logs_in = re.search(r"(^| )(-[a-z]*[li]|--login)", options)  # Its profile may set PATH.
            yield from _in_shell(rest[0], replace(place, needed=place.needed and not logs_in))
        elif name.startswith("py") and options.endswith("m"):
            for ending in (".py", "/__main__.py"):
                yield replace(place, word=rest[0].replace(".", "/") + ending, is_script=True, needed=False)


def _in_shell(script: str, place: Started) -> Iterator[Started]:
    """Only the first command is sure to be needed: it may make what the others run."""
    place = replace(place, needed=place.needed and not re.search(r"\|\||\(\s*\)", script))
    for command in _commands(script):
        words = list(dropwhile(lambda word: word in _KEYWORDS or _ASSIGNMENT.match(word), command))
        if words[:1] == ["cd"]:
            place = replace(place, folder=os.path.join(place.folder, words[-1] if words[1:] else UNKNOWN))
        elif words[:1] != ["set"]:
            plain = command[0] not in _KEYWORDS and not any(word.startswith("PATH=") for word in command)
            found = _started(words, replace(place, needed=place.needed and plain))
            yield from (each for each in found if each.is_script or not _BUILT_IN.fullmatch(each.word))
            place = replace(place, needed=False)


def _commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script.partition("<<")[0].replace("\\\n", ""), posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    is_redirection = re.compile(r"&?[<>]+&?").fullmatch
    words = [word for before, word in zip(["", *words], words, strict=False) if not is_redirection(before)]
    groups = groupby(words, lambda word: bool(re.fullmatch(r"[;&|()\n]+", word)))
    commands = ([word for word in group if not is_redirection(word)] for parts, group in groups if not parts)
    return [command for command in commands if command and not command[0].startswith("#")]


def _operands(words: list[str], syntax: _Syntax) -> list[str]:
    """The words from the first that is no option. None are left if an option says that no file is run."""
    rest = words[1:]
    while rest and (rest[0].startswith(("-", "+")) or re.fullmatch(syntax.skipped, rest[0])):
        if rest[0] == "-" or re.fullmatch(syntax.no_script, rest[0]):
            return []
        rest = rest[2 if re.fullmatch(syntax.valued, rest[0]) else 1 :]
    return rest


def _syntax_of(word: str, table: dict[str, _Syntax]) -> _Syntax | None:
    return next((syntax for names, syntax in table.items() if re.fullmatch(names, os.path.basename(word))), None)
