"""From a conversation to its score: `fit` a `Detector`, `begin` a `Reading`, `advance` it, and `score` it.

Other packages import from here alone.
"""

from offscript.detector.detector import Detector, Reading, fit, learned_paths
from offscript.detector.dialogue import Dialogue
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS, VERSION
from offscript.detector.sample import Sample
from offscript.detector.score import END, MINOR, NEW, START, Guidance, NextStep, Score, Steps, step_name
from offscript.detector.wording import sentences, wording_of

__all__ = [
    "CONVERSATION_FALSE_ALARM_RATE",
    "END", "MINOR", "NEW", "PARAMETERS", "START", "VERSION", "Detector", "Dialogue", "Guidance", "NextStep",
    "Reading", "Sample", "Score", "Steps", "fit", "learned_paths", "sentences", "step_name", "wording_of",
]  # fmt: skip
