"""A model's Markdown as HTML that holds no link, no image and no markup of its own."""

import re
from collections.abc import Set
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

from batch.core.text import printable

_CITATION = re.compile(r"\[((?:[^\[\]\n]|\[[^\[\]\n]*\])+)\]")  # An id may hold brackets, as in pages/[id].tsx.
_BUTTON = Markup('<button class="cite" data-row="{}">{}</button>')
# Inline styles, which the page's policy forbids.
_ALIGNMENT = re.compile(r'(<t[hd]) style="text-align:(\w+)"')


def cited(text: str) -> set[str]:
    return {item_id for inside in _CITATION.findall(text) for item_id in (inside, *_listed(inside))}


def render(text: str, item_ids: Set[str]) -> Markup:
    def citation(state: StateInline, silent: bool) -> bool:
        if not (match := _CITATION.match(state.src, state.pos, state.posMax)):
            return False
        named = [match[1]] if match[1] in item_ids else _listed(match[1])
        if not all(item_id in item_ids for item_id in named):
            return False
        if not silent:
            state.push("html_inline", "", 0).content = " ".join(_BUTTON.format(quote(each), each) for each in named)
        state.pos = match.end()
        return True

    markdown = MarkdownIt("js-default", {"html": False}).disable(["link", "image", "autolink", "reference"])
    markdown.inline.ruler.before("emphasis", "citation", citation)
    return Markup(_ALIGNMENT.sub(r'\1 class="\2"', markdown.render(printable(text))))


def _listed(inside: str) -> list[str]:
    return [part.strip() for part in inside.split(",")]
