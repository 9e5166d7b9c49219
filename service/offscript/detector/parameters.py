"""Every tunable number of the detector and of the tests on its scores. A *spread* is a standard deviation.

They are the same for every reference. Raise `VERSION` with any change that moves a score.
"""

from collections.abc import Mapping
from typing import NamedTuple

# Also the format of a reference file. References of an earlier version are fitted again.
VERSION = 5
# The share of correct conversations that are flagged, unless the caller asks for another.
CONVERSATION_FALSE_ALARM_RATE = 0.10


class Standard(NamedTuple):
    """A rule is learned if it applies to this many dialogues, of which at most this share break it."""

    support: int
    exceptions: float


class Parameters(NamedTuple):
    # Scoring time grows with the model's states, so a larger reference is sampled down to this many.
    most_states: int = 2_000
    # Dialogues that are modelled however long they are.
    fewest_exemplars: int = 20
    # What most dialogues have is usual. A rarer step is a branch, and a rarer fault is real, and no habit.
    usual_share: float = 0.5
    # The user turns that state the request; the first is often only a greeting.
    opening_turns: int = 2
    # The coordinates that describe a request, and the least spread of each.
    opening_axes: int = 8
    least_opening_spread: float = 0.05
    # Two dialogues are near-duplicates above this cosine of their users' rare words.
    duplicate_similarity: float = 0.13
    # The most that is hidden as near-duplicates, for workflows in which every user says the same.
    most_hidden_share: float = 0.1

    # A term or a spoken step that fewer dialogues have belongs to a customer, not to the procedure.
    fewest_sharing: int = 3
    # Added to a sentence's length, so that one new pair in two words is not a wholly new sentence.
    short_sentence_words: int = 3
    # The part of a match that goes by common words, which names disturb less than sentence vectors.
    wording_weight: float = 0.4
    # The similarity of context between two moves that both answer no user turn.
    both_unprompted: float = 0.3
    # Matches are scaled by a move's best match, or by this number if the best is lower.
    full_match: float = 0.5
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
    # In telling a move's step, beside its meaning: the weight of the user's reply.
    reply_weight: float = 0.5
    # The place only breaks ties, or the move that follows a lost step would pass for that step.
    place_weight: float = 0.025
    # A move needs this fit to be a step. The limit falls by a share of the conversation's distance from
    # the reference, up to the distance of a rewording.
    least_fit: float = 0.38
    fit_leniency: float = 0.75
    reworded_distance: float = 0.35
    # A move without a step is rare if the reference has a move this close, and otherwise new.
    known_cosine: float = 0.7
    # A spoken step occurs in at least this share of dialogues.
    step_share: float = 0.05
    most_steps: int = 80
    # A word marks the answer to a step from this F-score on.
    marker_score: float = 0.6

    # The ways in which a move departs from the flow, in the order of `Trace.measures`. Evidence builds up
    # beyond one spread. Each has a weight, and a least spread, so that a uniform reference allows for chance.
    signals: tuple[tuple[float, float], ...] = (
        (4.5, 0.25),  # new wording
        (2.5, 0.17),  # new meaning
        (2.0, 0.25),  # unlike what was due
        (1.0, 0.25),  # out of order
        (5.0, 0.2),  # said before
    )
    # Log odds that the agent is putting things in other words: at the start, and per share of new word pairs.
    voice_prior: float = -3.0
    voice_new_pairs: float = 5.0
    # What a move takes off those odds: for its length, a strange user turn, being out of place, and always.
    voice_words: float = 2.5
    voice_strange_user: float = 5.0
    voice_undue: float = 8.0
    voice_allowance: float = 0.6
    # A rewording is this much less like what was due, at no cost.
    voice_undue_allowance: float = 0.2
    # A call's signals count this much, since agents order their look-ups freely and rules judge the rest.
    tool_weight: float = 0.25
    # The weights of the flow and of the rules: where users talk, and where they hand over a task.
    in_talk: tuple[float, float] = (1.0, 0.1)
    in_tasks: tuple[float, float] = (0.02, 1.0)
    # Dialogues are tasks up to the first number of user messages, and talk from the second on.
    conversational_messages: tuple[float, float] = (2.5, 4.0)
    # Evidence at the very start is divided by 1 + this number.
    early_caution: float = 3.0
    # Less evidence never flags a conversation, however uniform the reference.
    least_limit: float = 0.5
    # A departure begins at the first move that adds this share of the most that any adds.
    departure_share: float = 0.4
    # The fence for the reference's own surprises: a multiple of their upper quartile, and the least amount.
    fence: tuple[float, float] = (3.0, 5.0)
    # In fences: if an exemplar is suspect, the model is made again without those beyond the fence.
    suspect: float = 2.0
    # In fences: what is set aside from any reference. A correct one's rare branches seldom reach it.
    plainly_wrong: float = 3.5

    # One tool comes before another if it does in this share of dialogues.
    precedence_share: float = 0.3
    # The standard for any other rule. A look-up that is now and then repeated is harmless, and without
    # arguments a repeat may be for another item, so the rules against repeats have their own.
    any_rule: Standard = Standard(5, 0.15)
    distinct_rule: Standard = Standard(3, 0.06)
    once_rule: Standard = Standard(25, 0.05)
    # A tool waits for the user's word if this share of its calls follow an agreement.
    agreed_share: float = 0.4
    # A tool keeps to one form of result if this many of its results have it, and this share of them.
    form_results: int = 10
    form_share: float = 0.97
    # The evidence of a broken rule, as a multiple of its squared weight, and of an unknown tool.
    breach_weights: Mapping[str, float] = {"too_early": 1.0, "doubled": 0.5, "refused": 4.0, "failed": 2.0}
    unknown_tool: float = 2.0
    # Reading a user's turn: the penalty, the word that counts half, and the lead that a refusal needs.
    consent_ridge: float = 0.3
    answer_words: float = 2.0
    refusal_margin: float = 0.15

    # A turn says a declared sentence from this match on: their cosine, plus this for all of its key words,
    # less this if only one of the two asks a question. Words are compared by their first letters.
    says_match: float = 0.8
    key_words: float = 0.47
    other_mood: float = 0.32
    stem_letters: int = 5
    most_sentences: int = 40

    # The regression that predicts a step: its penalty, and the scales of the request and of the step's own
    # predictors, which are whether it came due and whether the user answered unasked.
    ridge: float = 10.0
    opening_weight: float = 0.2
    own_weight: float = 8.0
    # However seldom a reference shows something, such as the lack of a step, it is taken to have this chance.
    least_chance: float = 0.02
    # A missing step belonged at the first move where it had this share of its highest chance.
    due_share: float = 0.95
    # The least weight of a finding, and of a clear finding. Among clear findings, the earliest leads.
    least_finding: float = 1.0
    clear_finding: float = 2.0
    # In talk, a call is too early only by a rule of this weight, whose other step has this chance.
    least_precedence: float = 2.2
    called_for: float = 0.6
    # The least weight of two spoken steps in the wrong order. Among so many pairs, lower weights are common.
    least_inversion: float = 2.8

    # FlowKL's part of a window's false-alarm rate; the test on step frequencies gets the rest.
    flowkl_budget: float = 0.5
    # The kernel that smooths the reference's surprises, in their spreads and at least.
    surprise_smoothing: float = 0.7
    least_smoothing: float = 1.3
    # The least rise in mean rarity that is worth a page: in tasks, and in talk, which is more often odd.
    least_ratio: tuple[float, float] = (1.3, 1.42)
    # That rise grows by a multiple of the reference's sampling error, which repeats in every window.
    reference_errors: float = 4.0

    # A smaller change in a step's frequency never counts: in points, and as a part of the frequency.
    least_difference: float = 0.15
    least_relative_difference: float = 0.3
    # The part of a change that the traffic explains is itself uncertain by this much.
    model_error: float = 0.3
    # A rarer feature is not tested.
    fewest_occurrences: int = 8
    # Parts of the false-alarm rate. FlowKL sees disorder well, and one lost or added step hardly.
    shift_budgets: Mapping[str, float] = {"loss": 0.977, "new": 0.02, "step": 0.003}
    # For an alert, the test on patterns counts no more conversations than this. The reference's own
    # error repeats in every window, so a larger window must not ask for less.
    most_pattern_window: int = 40
    # The wording has changed if this share of conversations is newer than nine in ten of the reference's,
    # by at least this much.
    reworded_share: float = 0.4
    least_new_wording: float = 0.02
    # Other words cost a little surprise. If this share of a window has them, FlowKL asks for this much more.
    wholly_reworded_share: float = 0.7
    reworded_rarity: float = 0.45
    # An alert asks for this multiple of a significant shift.
    alerting_step_shift: float = 1.1
    # A kind of finding is listed under one step if that has this part of its rise.
    one_step_share: float = 0.8

    # A change in traffic never pages, so its test can afford more false alarms.
    traffic_false_alarm_rate: float = 0.005
    # The least squared distance between the mean openings that is a change, in spreads.
    least_traffic_distance: float = 0.45
    # From this distance on the drift tests widen their variance, at this rate and up to this factor.
    doubt_from_distance: float = 0.3
    doubt_per_distance: float = 2.0
    most_doubt: float = 2.5

    # Below this part of its limit, a test is clearly healthy. Above it, a step's shift is listed in an
    # explanation, and a sequential sum holds an alert.
    clear_share: float = 0.7
    # A window that is only just healthy counts this much towards resolving an alert.
    marginal_credit: float = 0.125

    # The sequential test. What a conversation may show of a step beyond the reference's share,
    # and the sum of such excesses that is an alarm.
    sequential_allowance: float = 0.37
    sequential_limit: float = 6.0
    # Likewise for rarity: the allowance beyond an alert's least ratio, the most that counts, the sum.
    rarity_allowance: float = 0.3
    most_rarity: float = 8.0
    rarity_limit: float = 48.0
    # Runs are tested many times over, and so at this part of the false-alarm rate.
    sequential_budget: float = 0.02


PARAMETERS = Parameters()
