"""Makes a site of pages that are written to be read in the repository."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, the files that pages link to, and the API reference."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    home = LINK.sub(lambda link: f"../{link[0]}".removeprefix("../docs/"), readme)
    files.append(File.generated(config, "index.md", content=home))

    pages = files.documentation_pages()
    links = {link for page in pages for link in LINK.findall(page.content_string)}
    for link in links:
        if link.startswith("../") and (path := ROOT / "docs" / link).is_file():
            files.append(File.generated(config, _in_site(link), abs_src_path=str(path)))

    sections = {name: listed for item in config.nav[2:] for name, listed in item.items()}
    in_nav = {*config.nav[:2], *(page for listed in sections.values() for page in listed)}
    sections["More"][:0] = sorted({page.src_uri for page in pages} - in_nav)

    reference = {module: f"reference/{module}.md" for module in _public_modules()}
    for module, uri in reference.items():
        files.append(File.generated(config, uri, content=f"::: {module}\n"))
    config.nav.append({"API reference": [{module: uri} for module, uri in reference.items()]})
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return LINK.sub(lambda link: _in_site(link[0]), markdown)


def _in_site(link: str) -> str:
    return re.sub(r"^\.\./", "repository/", link)


def _public_modules() -> list[str]:
    names = {path.stem for path in (ROOT / "src" / "stepframe").iterdir()}
    names -= {"batch", "py"}  # `stepframe` itself exports the one, and the other is py.typed
    return ["stepframe", *(f"stepframe.{name}" for name in sorted(names) if name[0].isalpha())]
