"""From a template to a page. Jinja escapes every value, and the page's policy allows no script but ours."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gipl.evaluation.mistakes import KINDS
from gipl.files import atomic_write


def embedded(path: Path) -> str:
    return f"data:image/{path.suffix[1:]};base64,{base64.b64encode(path.read_bytes()).decode()}"


@cache
def _environment() -> Environment:
    environment = Environment(loader=PackageLoader("gipl", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["score"] = lambda value: "" if value is None else f"{value:,.1f}"
    script = Path(__file__).with_name("tables.js").read_text()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(kinds=KINDS, script=script, script_hash=script_hash)
    return environment


def render(template: str, path: Path, /, **values: Any) -> None:
    """`template` is a path in the package."""
    with atomic_write(path) as draft:
        _environment().get_template(template).stream(values).dump(str(draft), "utf-8", errors="backslashreplace")
