"""Filling in a page's template, which escapes every label."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kgeflow.io.atomic import atomic_file


def write_page(template: str, file: Path, **values: object) -> None:
    templates = Environment(
        loader=PackageLoader("kgeflow.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    with atomic_file(file) as draft:
        draft.write_text(templates.get_template(template).render(values), encoding="utf-8")
