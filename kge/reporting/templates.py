"""Filling in a page's template, which escapes every label."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kgeflow.io.atomic import atomic_file

PACKAGE = "kgeflow.reporting"


def write_page(template: str, file: Path, script: str | None = None, **values: object) -> None:
    """Write a page. The file `script` goes into it, and browsers are told to run no other."""
    templates = Environment(
        loader=PackageLoader(PACKAGE, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["thousands"] = "{:,}".format
    code = files(PACKAGE).joinpath(script).read_text("utf-8") if script else ""
    values |= {"script": code, "script_hash": b64encode(sha256(code.encode()).digest()).decode()}
    with atomic_file(file) as draft:
        draft.write_text(templates.get_template(template).render(values), encoding="utf-8")
