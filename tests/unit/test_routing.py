import pytest

from offscript import Conversation
from offscript.references.routing import default_among, route, taken_by


def labelled(workflow=None, agent=None, then=()):
    return Conversation("c", (), workflow, agent=agent, handed_to=then)


@pytest.mark.parametrize(
    ("conversation", "references", "configured", "expected"),
    [
        (labelled("hotel", agent="bank"), ["hotel", "bank"], None, "hotel"),
        (labelled("taxi"), ["hotel"], "hotel", None),
        (labelled(agent="bank"), ["hotel", "bank"], "hotel", "bank"),
        (labelled(agent="front desk"), ["hotel", "bank"], "hotel", "hotel"),
        (labelled(agent="front desk"), ["hotel"], None, "hotel"),
        (labelled(), ["hotel", "bank"], None, None),
        (labelled(agent="triage", then=("taxi", "bank")), ["hotel", "bank"], "hotel", "bank"),
        (labelled("triage", then=("bank",)), ["hotel", "bank"], None, "bank"),
        (labelled(agent="hotel", then=("bank",)), ["hotel", "bank"], None, "hotel"),
    ],
)
def test_the_workflow_decides_then_the_agent_then_the_default(conversation, references, configured, expected):
    assert route(conversation, references, default_among(references, configured)) == expected


def test_a_log_that_names_this_agent_keeps_the_other_agents_out():
    log = [labelled(agent="hotel"), labelled(agent="bank"), labelled(), labelled("hotel", agent="bank")]
    assert taken_by("hotel", log) == [True, False, False, True]
    assert taken_by("hotel", log, "hotel") == [True, False, True, True]
    assert taken_by("taxi", log) == [True, True, True, False]
