"""What MkDocs adds to the pages, so that they can stay plain Markdown that reads well in the repository.

- A row of the reference links a public name to its source. On the site it links to the docstring, shown below.
- The page of commands gains each command's flags.
- A figure or result file outside docs/ is copied into the site.
- Equations in LaTeX become MathML, which browsers draw without a script.
"""

import html
import re
from pathlib import Path
from typing import Any

import click
from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

from bayes_llcm.cli import main

PROJECT = Path(__file__).resolve().parent.parent
PUBLIC_NAME = re.compile(r"^\| \[`(\w+)`\]\(\.\./\.\./(bayes_llcm/\S+\.py)\)", re.MULTILINE)
_LINK_UPWARD = re.compile(r"(?<=\]\()\.\./[^)#\s]+")
_PAGE_IN_DOCSTRING = re.compile(r"\bdocs/(\w+/[\w-]+\.md)")
_EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_markdown(markdown: str, page: Any, config: Any, files: Files) -> str:
    if page.file.src_uri == "reference/commands.md":
        markdown += "".join(_command(name, command) for name, command in main.commands.items())
    elif page.file.src_uri.startswith("reference/"):
        docstrings = "".join(f"\n::: bayes_llcm.{name}\n" for name, _ in PUBLIC_NAME.findall(markdown))
        markdown = PUBLIC_NAME.sub(r"| [`\1`](#bayes_llcm.\1)", markdown) + docstrings

    def into_site(link: re.Match[str]) -> str:
        path = (Path(page.file.abs_src_path).parent / link[0]).resolve()
        if path.is_relative_to(PROJECT / "docs") or not path.is_file():
            return link[0]  # MkDocs checks these itself.
        uri = path.relative_to(PROJECT).as_posix()
        if uri not in files.src_uris:
            files.append(File.generated(config, uri, abs_src_path=str(path)))
        return "../" * page.file.src_uri.count("/") + uri

    return _LINK_UPWARD.sub(into_site, markdown)


def on_page_content(content: str, page: Any, config: Any, files: Files) -> str:
    """Converts the equations. Where a docstring names a page of the manual, makes that a link."""

    def mathml(equation: re.Match[str]) -> str:
        return convert(html.unescape(equation[2]), display="block" if equation[1] == "div" else "inline")

    def link(named: re.Match[str]) -> str:
        return f'<a href="{files.src_uris[named[1]].url_relative_to(page.file)}">{named[0]}</a>'

    content = _EQUATION.sub(mathml, content)
    return _PAGE_IN_DOCSTRING.sub(link, content) if page.file.src_uri.startswith("reference/") else content


def _command(name: str, command: click.Command) -> str:
    context = click.Context(command, parent=click.Context(main, **main.context_settings), info_name=name)
    flags = filter(None, (each.get_help_record(context) for each in command.params if isinstance(each, click.Option)))
    return "\n\n".join(
        [
            f"\n\n## {name}",
            f"```sh\nbayes-llcm {name} {' '.join(command.collect_usage_pieces(context))}\n```",
            re.sub(r"(?m)^ +", "", command.help or ""),
            # As headings, which the search ranks high.
            *(f"### `{flag}`\n\n<p>{html.escape(text)}</p>" for flag, text in flags),
        ]
    )
