"""From a conversation to its score: `fit` a `Detector`, and ask it for a `score` or for guidance.

Other packages import from here alone.
"""

from offscript.detector.calls import Call, call_of, pending_calls, proposed_from
from offscript.detector.consent import EXAMPLES, Consent, Stance, learn_consent
from offscript.detector.detector import Detector, fit, learned_paths
from offscript.detector.dialogue import Dialogue
from offscript.detector.outcomes import outcome_of
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS, VERSION
from offscript.detector.patterns import Pattern, PatternKind, Step, numbered, step_at
from offscript.detector.procedure import Habit, learn_procedure
from offscript.detector.rules import AnyOf, Breach, History, Rule, Says, step_in_words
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
    Violation,
    step_name,
)
from offscript.detector.speech import steps_said
from offscript.detector.steps import renamed_steps
from offscript.detector.wording import sentences, wording_of

__all__ = [
    "CONVERSATION_FALSE_ALARM_RATE",
    "END",
    "EXAMPLES",
    "MINOR",
    "NEW",
    "PARAMETERS",
    "START",
    "VERSION",
    "AnyOf",
    "Breach",
    "Call",
    "Consent",
    "Detector",
    "Dialogue",
    "Finding",
    "FindingKind",
    "Guidance",
    "Habit",
    "History",
    "NextStep",
    "Pattern",
    "PatternKind",
    "Rule",
    "Sample",
    "Says",
    "Score",
    "Stance",
    "Step",
    "Steps",
    "Violation",
    "call_of",
    "fit",
    "learn_consent",
    "learn_procedure",
    "learned_paths",
    "numbered",
    "outcome_of",
    "pending_calls",
    "proposed_from",
    "renamed_steps",
    "sentences",
    "step_at",
    "step_in_words",
    "step_name",
    "steps_said",
    "wording_of",
]  # fmt: skip
