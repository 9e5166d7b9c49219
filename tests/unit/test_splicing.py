from hypothesis import given, settings
from hypothesis import strategies as st

from offscript import Conversation, Turn
from offscript.evaluation.forks import Splicer, planned_forks
from offscript.evaluation.trials import guard_score, order_tau

texts = st.sampled_from(
    ["はい。", "お名前は？ 住所は？", "¿Qué tal?", "مرحبا", "OK", "look_up", "a b c d e. f"]
)
turns = st.lists(st.builds(Turn, st.sampled_from(["user", "agent", "tool_call"]), texts), max_size=12)
dialogues = st.lists(turns.filter(lambda own: any(t.role != "user" for t in own)), min_size=1, max_size=3)


@settings(max_examples=100)
@given(dialogues, dialogues | st.just([]), st.integers(0, 3))
def test_a_fork_keeps_its_opening_and_departs_exactly_at_its_label(own, donors, seed):
    own, donors = ([Conversation(str(n), tuple(t)) for n, t in enumerate(group)] for group in (own, donors))
    source = own[0]
    made, again = (list(map(Splicer(own, donors, seed).fork, planned_forks(source))) for _ in range(2))
    assert made == again
    forks = [fork for fork, _ in filter(None, made)]
    assert len({fork.conversation.conversation_id for fork in forks}) == len(forks)
    for fork in forks:
        turn, made = fork.turn, fork.conversation.turns
        assert made[:turn] == source.turns[:turn]
        assert made[turn] != source.turns[turn]
        assert "user" not in (made[turn].role, source.turns[turn].role)
    for kind in {fork.type for fork in forks}:
        places = [fork.turn for fork in forks if fork.type == kind]
        assert places == sorted(set(places))


def test_tau_counts_a_tie_as_neither():
    assert [order_tau(dict(enumerate(d, 1))) for d in ([4, 3, 2, 1], [1, 2, 3, 4], [2, 2, 2, 1], [1])] == [
        1,
        -1,
        0.5,
        None,
    ]


def test_the_score_of_the_paper_s_best_streaming_method():
    """Its four parts and both anchors are rounded in the paper, which gives 73.69."""
    guard = {
        "caught": 0.9324,
        "false_alarms": 0.1202,
        "error_turns": 2.19,
        "false_alarm_earliness_turns": 6.33,
    }
    assert abs(guard_score(guard, 12.52, 14.12) - 73.69) < 0.05
