"""A MkDocs hook. A link can lead out of docs/, to a file or a folder of the repository. Each gets a page."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
UPWARD_LINK = re.compile(r"(?<=]\()\.\./[^)#]+")
LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml", ".service": "ini"}


def _outside(page, link):
    """What the link leads to, if that exists and is outside docs/. MkDocs checks all other links."""
    target = (DOCS / page.src_uri).parent.joinpath(link).resolve()
    return target if target.exists() and not target.is_relative_to(DOCS) else None


def _page_for(target):
    return f"source/{target.relative_to(ROOT)}.md"


def _listing(target):
    parts = [f"---\nsearch: {{exclude: true}}\n---\n# `{target.relative_to(ROOT)}`"]
    for path in sorted(target.iterdir()) if target.is_dir() else [target]:
        if path.suffix in LANGUAGES:
            parts.append(f'```{LANGUAGES[path.suffix]} title="{path.name}"\n{path.read_text()}```')
    return "\n\n".join(parts)


def on_files(files, config):
    pages = files.documentation_pages()
    targets = {_outside(page, link) for page in pages for link in UPWARD_LINK.findall(page.content_string)}
    for target in sorted(targets - {None}):
        files.append(File.generated(config, _page_for(target), content=_listing(target)))


def on_page_markdown(markdown, page, **_):
    def repointed(link):
        target = _outside(page.file, link[0])
        return os.path.relpath(_page_for(target), Path(page.file.src_uri).parent) if target else link[0]

    return UPWARD_LINK.sub(repointed, markdown)
