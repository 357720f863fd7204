"""An agent's answer, laid out as Markdown."""

from markdown_it import MarkdownIt
from rich.markdown import Markdown

from aicli_core.model.text import plain


def markdown(source: str) -> Markdown:
    rendered = Markdown("", hyperlinks=False)
    # Rich drops whatever looks like HTML, such as the `<T>` of `List<T>`.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    rendered.parsed = parser.parse(plain(source))
    return rendered
