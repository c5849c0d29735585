"""A MkDocs hook for links that leave docs/, such as `[the example](../examples/migration)`.

They work when a page is read in the repository, but the site does not hold their targets. So the site shows the path
as text. A target that does not exist is a warning, which fails the strict build.
"""

import logging
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.pages import Page

LINK = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]*)(?:#[^)]*)?\)")

log = logging.getLogger("mkdocs.hooks")


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, **_: object) -> str:
    docs = Path(config.docs_dir).resolve()
    folder = (docs / page.file.src_uri).parent

    def as_text(link: re.Match[str]) -> str:
        label, target = link[1], (folder / link[2]).resolve()
        if target.is_relative_to(docs):
            return link[0]
        if not target.exists() or not target.is_relative_to(docs.parent):
            log.warning("%s links to %s, which is not in the repository.", page.file.src_uri, link[2])
            return label
        path = target.relative_to(docs.parent).as_posix()
        return f"`{path}`" if label.strip("`") == path else f"{label} (`{path}` in the repository)"

    return LINK.sub(as_text, markdown)
