"""Every tunable number of the detector and of the tests on its scores. A *spread* is a standard deviation.

They are the same for every reference. Raise `VERSION` with any change that moves a score.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# Also the format of a reference file. References of an earlier version are fitted again.
VERSION = 2
# The share of correct conversations that are flagged, unless the caller asks for another.
CONVERSATION_FALSE_ALARM_RATE = 0.10
_MINOR_TESTS = ("step", "repeat", "transition")


class Sign(NamedTuple):
    """One of the guard's kinds of evidence."""

    weight: float
    least_spread: float
    # How much is forgiven of what is usual for the states that the move resembles, or that were predicted.
    as_resembled: float = 0.0
    as_predicted: float = 0.0


@dataclass(frozen=True)
class Parameters:
    # Scoring time grows with the model's states, so a larger reference is sampled down to this many.
    most_states: int = 2_000
    # Dialogues that are modelled however long they are.
    fewest_exemplars: int = 20
    # The user turns that state the request; the first is often only a greeting.
    opening_turns: int = 2
    # The coordinates that describe a request, and the least spread of each.
    opening_axes: int = 8
    least_opening_spread: float = 0.05
    # Two dialogues are near-duplicates above this cosine of their users' rare words.
    duplicate_similarity: float = 0.13
    # The most that is hidden as near-duplicates, for workflows in which every user says the same.
    most_hidden_share: float = 0.1

    # A term that fewer dialogues use belongs to a customer, not to the procedure.
    term_dialogues: int = 3
    # Added to a sentence's length, so that one new pair in two words is not a wholly new sentence.
    short_sentence_words: int = 3
    # The part of a match that goes by common words, which names disturb less than sentence vectors.
    wording_weight: float = 0.4
    # The similarity of context between two moves that both answer no user turn.
    both_unprompted: float = 0.3
    # How fast a state's weight falls as its text differs from the move's.
    sharpness: float = 16.0
    # The same for the context: the user's turn, and the agent's last move and the one before.
    prompt_weight: float = 8.0
    history_weights: tuple[float, ...] = (9.0, 3.0)
    # The chance of going anywhere in the flow, which bounds the cost of one move out of order.
    jump: float = 0.02
    # Below this cosine, two moves are not the same thing said twice.
    repeat_cosine: float = 0.6
    # How far back a repeat is looked for, which keeps a long conversation's cost linear.
    repeat_moves: int = 64

    # Moves within this distance are one phrasing.
    phrasing_distance: float = 0.45
    # Phrasings are one step if they are this alike, and meet in a dialogue this rarely relative to chance.
    same_job_similarity: float = 0.5
    same_job_overlap: float = 0.4
    # A move is a new step below this match, or below the next if this much of its wording is new too.
    new_below_match: float = 0.4
    doubtful_below_match: float = 0.5
    new_wording: float = 0.45
    # A spoken step occurs in at least this many dialogues, and this share of them.
    step_dialogues: int = 3
    step_share: float = 0.05
    most_steps: int = 80

    # Some steps are worded afresh every time. This much of a step's usual novelty is forgiven.
    forgiven_novelty: float = 0.7
    # Of a conversation's mean and peak novelty, disorder, repetition and end. The least spreads keep a
    # perfectly uniform reference from making any difference infinite.
    feature_weights: tuple[float, ...] = (1.0, 0.3, 1.5, 0.3, 0.3)
    feature_least_spreads: tuple[float, ...] = (0.01, 0.04, 0.15, 0.01, 0.5)
    # Of one move's novelty, disorder and repetition.
    move_weights: tuple[float, ...] = (1.0, 1.0, 0.4)
    move_least_spreads: tuple[float, ...] = (0.04, 0.4, 0.03)
    # The surprise that a move may have without counting towards a departure, in spreads above the mean.
    departure_allowance: float = 0.25
    # A departure begins at the first surprise that is this share of the largest in its run.
    departure_share: float = 0.4

    # In the order of the columns of `guard.measure`.
    guard_signs: tuple[Sign, ...] = (
        Sign(1.0, 0.04, as_resembled=0.7),  # new wording
        Sign(1.0, 0.04, as_resembled=0.7),  # new meaning
        Sign(1.25, 0.04, as_predicted=0.7),  # unlike what was due
        Sign(0.5, 0.4),  # out of order
        Sign(1.0, 0.4, as_predicted=0.7),  # out of order where order is strict
        Sign(0.5, 0.03),  # said before
        Sign(0.5, 0.04, as_resembled=1.0),  # a step taken before
        Sign(0.5, 0.04),  # a step back
        Sign(0.25, 0.1, as_resembled=1.0),  # more words
        Sign(0.5, 0.1, as_resembled=1.0),  # more sentences
    )
    # The kernel that smooths a sign's distribution, in spreads.
    sign_smoothing: float = 0.25
    # No move counts as rarer than this many of the reference's.
    rarest_moves: float = 1.5
    least_rarity_spread: float = 0.7
    # What a move may cost before evidence builds up, in spreads of its rarity.
    guard_allowance: float = 1.5
    # Above 1, much evidence of one kind outweighs a little of every kind.
    evidence_power: float = 1.5
    # Less evidence never flags a conversation, however uniform the reference.
    least_guard_limit: float = 1.0

    # FlowKL's part of a window's false-alarm rate; the test on step frequencies gets the rest.
    flowkl_budget: float = 0.5
    # The kernel that smooths the reference's surprises, in their spreads and at least.
    surprise_smoothing: float = 0.8
    least_smoothing: float = 0.5
    # Past this rarity a conversation counts for little more.
    rarity_knee: float = 14.0
    # The least rise in mean rarity that is worth a page, and a multiple of the reference's own sampling
    # error, which repeats in every window and so outlasts any demand for persistence.
    least_ratio: float = 1.3
    reference_errors: float = 4.0
    # A conversation is unusual if it is more surprising than all but this share of correct ones.
    unusual_share: float = 0.1

    # A smaller change in a step's frequency never counts: in points, and as a part of the frequency.
    least_difference: float = 0.15
    least_relative_difference: float = 0.3
    # The part of a change that the traffic explains is itself uncertain by this much.
    model_error: float = 0.2
    # A step in fewer dialogues than this is a branch, whose frequency is the noisiest of all.
    usual_share: float = 0.55
    # A rarer feature is not tested.
    fewest_occurrences: int = 8
    # Parts of the false-alarm rate. FlowKL sees disorder well, and one lost or added step hardly.
    shift_budgets: Mapping[str, float] = field(
        default_factory=lambda: {"loss": 0.977, "new": 0.02} | dict.fromkeys(_MINOR_TESTS, 0.001)
    )
    # An alert asks for this multiple of a significant shift. An explanation lists those above the next.
    alerting_step_shift: float = 1.1
    listed_from: float = 0.7
    # The regression that predicts a step: its penalty, and the scales of the opening and of being due.
    ridge: float = 10.0
    opening_weight: float = 0.2
    due_weight: float = 4.0

    # A change in traffic never pages, so its test can afford more false alarms.
    traffic_false_alarm_rate: float = 0.005
    # The least squared distance between the mean openings that is a change, in spreads.
    least_traffic_distance: float = 0.45
    # From this distance on the drift tests widen their variance, at this rate and up to this factor.
    doubt_from_distance: float = 0.3
    doubt_per_distance: float = 2.0
    most_doubt: float = 2.5

    # A window is clearly healthy below these parts of its thresholds; FlowKL grows as a square.
    clear_flowkl: float = 0.4
    clear_step_shift: float = 0.7
    # One that is only just healthy counts this much towards resolving an alert.
    marginal_credit: float = 0.125


PARAMETERS = Parameters()
