"""Self-contained HTML pages, from the templates beside this file."""

from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from idiophone.core.files import PathLike, write_atomically


@cache
def _templates() -> Environment:
    loader = PackageLoader("idiophone.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.globals["version"] = version("idiophone")
    return templates


def write_page(template_name: str, path: PathLike, /, **context: object) -> None:
    """Fill a template that extends `base.html`, and write it whole or not at all.

    Every value is escaped, except the `Markup` that `plots` returns. The page may hold `data:` images and audio, and
    can neither run scripts nor reach the network.
    """
    page = _templates().get_template(template_name).render(context)
    write_atomically(path, page.encode(errors="replace"))  # a file's name need not be valid Unicode
