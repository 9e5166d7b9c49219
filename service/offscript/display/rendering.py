"""Templates, which escape every value, and the files that they need."""

import json
import shlex
import unicodedata
from collections import Counter
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from offscript.notation import lasting, natural, written

_HERE = Path(__file__).parent
STATUS_WORDS = {
    "ok": "No drift",
    "drift": "Drift",
    "reworded": "Reworded",
    "traffic_change": "Traffic changed",
    "too_little_data": "Too little data",
    "no_data": "No window yet",
    "retired": "Retired",
    "silent": "Silent",
    "no_traffic": "No traffic yet",
}


def static_files() -> dict[str, Path]:
    """Our wheel carries Plotly's script, so neither a network nor a Node build is needed."""
    plotly = Path(str(distribution("offscript").locate_file("offscript_scripts/plotly.min.js")))
    return {plotly.name: plotly, **{path.name: path for path in (_HERE / "static").iterdir()}}


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def direction(text: str | None) -> str:
    """By the majority of the letters. A browser goes by the first letter, which may be the O of "OK"."""
    kinds = Counter(map(unicodedata.bidirectional, text or ""))
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "percent": lambda share: "n/a" if share is None else f"{share:.0%}",
    "fixed": lambda value, digits=2: "n/a" if value is None else f"{value:,.{digits}f}",
    "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    "direction": direction,
    "query": lambda values: urlencode({k: v for k, v in values.items() if v not in (None, "")}, doseq=True),
    "lasting": lasting,
    "shell": shlex.join,
    "numbered": enumerate,
    "naturally": lambda names: sorted(names, key=natural),
    "as_json": lambda value: json.dumps(value, ensure_ascii=False),
    "utc": lambda seconds: written(seconds, "%Y-%m-%d %H:%M:%S UTC") if seconds else "no time",
    "status": STATUS_WORDS.__getitem__,
}
_ENVIRONMENT.globals["inlined"] = lambda name: Markup(static_files()[name].read_text(encoding="utf-8"))
