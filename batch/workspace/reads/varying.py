"""The parts of a command's output that differ from one run of it to the next: durations, times and temporary paths."""

import re

from batch.core.changes import TEMPORARY

_UNIT = r"(?:[nµum]?s|m?secs?|(?:milli)?seconds?|mins?|minutes?)"
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|(?:{_DAY})?(?:{_MONTH} +\d\d?|\d\d? {_MONTH} \d{{4}}) +)"
_SECONDS = r":\d\d(?:[.,]\d+)?"
_DURATION = rf"(?:\d+[hm] ?)*\d+(?:[.,]\d+)? ?{_UNIT}\b"
_CLOCK = rf"(?:{_DATE}\d\d:\d\d(?:{_SECONDS})?|\d\d?:\d\d{_SECONDS})(?![\d:])"
_SINCE_1970 = r"1[7-9]\d{8}(?:\.\d+|\d{3}|\d{6}|\d{9})?\b"
_LABELLED = r"""(?:(?<=duration_ms: )|(?<=duration_ms )|(?<=time="))[\d.]+"""  # By Node's runner, and in JUnit.
_TIMES = re.compile(rf"(?<![\w.:/-])(?:{_DURATION}|{_CLOCK}|{_SINCE_1970})|{_LABELLED}")
_RANDOM_NAME = r"(?:tmp[._-]?[\w-]{6,}(?:\.\w+)?|pytest-of-\w+/pytest-\d+|go-build\d+|[\w-]+[-_.][A-Za-z0-9_]{6,})"
_OURS = re.compile(rf"""/[^\s'"]*{re.escape(TEMPORARY)}/\d+""")
_TEMPORARY = re.compile(rf"(/tmp|\0)/{_RANDOM_NAME}")
# Not across a colon, before which grep puts a file's name.
_WORD_BEFORE = re.compile(r"""[\w"']*(?:[:=]?[ \t]+["']?|=["']?)\Z""")


def steady_part(text: str, workspace: str) -> tuple[str, list[str]]:
    """The text without them, and each duration or time with the word before it."""
    text = _TEMPORARY.sub("\0", _OURS.sub("\0", text).replace(workspace, "\1"))
    times = []
    for match in _TIMES.finditer(text):
        before = _WORD_BEFORE.search(text[max(0, match.start() - 30) : match.start()])
        times.append((before[0] if before else "") + match[0])
    return _TIMES.sub("\2", text), times
