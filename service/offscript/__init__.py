"""Notice when a conversational agent stops following its procedure.

The names in `__all__` are the public interface. Everything in the submodules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offscript.detector import Finding, Guidance, NextStep, Score, Violation
    from offscript.encoding.encoder import Encoder
    from offscript.encoding.loading import load_encoder
    from offscript.monitor.verdict import Verdict
    from offscript.references.building import build_reference, load_reference, save_reference
    from offscript.references.distances import flow_score, published_flowkl
    from offscript.references.reference import Reference
    from offscript.rules.declared import Rules
    from offscript.rules.parsing import load_rules
    from offscript_consumers.conversation import Conversation, Turn
    from offscript_consumers.errors import OffscriptError

__all__ = [
    "Conversation",
    "Encoder",
    "Finding",
    "Guidance",
    "NextStep",
    "OffscriptError",
    "Reference",
    "Rules",
    "Score",
    "Turn",
    "Verdict",
    "Violation",
    "build_reference",
    "flow_score",
    "load_encoder",
    "load_reference",
    "load_rules",
    "published_flowkl",
    "save_reference",
]

_MODULES = (
    "offscript_consumers.conversation",
    "offscript_consumers.errors",
    "offscript.detector",
    "offscript.rules.parsing",
    "offscript.monitor.verdict",
    "offscript.references.building",
    "offscript.references.distances",
)


def __getattr__(name: str) -> Any:
    """NumPy and SciPy load with the first name that is used, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'offscript' has no attribute {name!r}")
    return next(getattr(module, name) for module in map(import_module, _MODULES) if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
