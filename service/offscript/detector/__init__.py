"""From a conversation to its score: `fit` a `Detector`, `begin` a `Reading`, `advance` it, and `score` it.

Other packages import from here alone.
"""

from offscript.detector.consent import EXAMPLES, Consent, learn_consent
from offscript.detector.detector import Detector, learned_paths
from offscript.detector.dialogue import Dialogue
from offscript.detector.fitting import fit
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS, VERSION
from offscript.detector.reading import Reading
from offscript.detector.sample import Sample
from offscript.detector.score import (
    END,
    MINOR,
    NEW,
    START,
    Finding,
    FindingKind,
    Guidance,
    NextStep,
    Score,
    Steps,
    step_name,
)
from offscript.detector.wording import sentences, wording_of

__all__ = [
    "CONVERSATION_FALSE_ALARM_RATE", "END", "EXAMPLES", "MINOR", "NEW", "PARAMETERS", "START", "VERSION",
    "Consent", "Detector", "Dialogue", "Finding", "FindingKind", "Guidance", "NextStep", "Reading", "Sample",
    "Score", "Steps", "fit", "learn_consent", "learned_paths", "sentences", "step_name", "wording_of",
]  # fmt: skip
