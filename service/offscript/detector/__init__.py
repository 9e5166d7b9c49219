"""From a conversation to its score: `fit` a `Detector`, and ask it for a `score` or for `guidance`.

Other packages import from here alone, so every name below is exported.
"""

# ruff: noqa: F401, I001
# mypy: implicit-reexport

from offscript.detector.calls import Call, call_of, outcome_of, pending_calls, proposed_from
from offscript.detector.conditions import dotted, has_field
from offscript.detector.consent import EXAMPLES, Consent, Stance, learn_consent
from offscript.detector.detector import Detector, learned_paths
from offscript.detector.dialogue import Dialogue
from offscript.detector.expressions import LONGEST_EXPRESSION, compiled, nearest
from offscript.detector.fitting import fit
from offscript.detector.parameters import CONVERSATION_FALSE_ALARM_RATE, PARAMETERS, VERSION, Standard
from offscript.detector.patterns import (
    END,
    FAULTS,
    MINOR,
    NEW,
    START,
    Finding,
    FindingKind,
    Pattern,
    PatternKind,
)
from offscript.detector.patterns import Step, numbered, step_at
from offscript.detector.permission import Permissions, answers_in
from offscript.detector.procedure import Habit, learn_procedure
from offscript.detector.rules import Breach, History, Rule, Says, step_in_words
from offscript.detector.score import Guidance, NextStep, Sample, Score, Violation
from offscript.detector.score import Departure, departure, finding, flagged_turn
from offscript.detector.speech import steps_said
from offscript.detector.steps import renamed_steps
from offscript.detector.tools import Purpose, tool_purposes
from offscript.detector.wording import sentences, wording_of
