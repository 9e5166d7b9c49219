"""Whether a user's turn agrees, refuses or does neither.

Sentence vectors hardly tell "cancel it" from "don't cancel it", and words alone miss what is put in
other words, so a ridge classifier reads both. Nearly all of its examples are English.
"""

import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from offscript.arrays import Floats, unit
from offscript.detector.parameters import PARAMETERS

Stance = Literal["agrees", "refuses", "neither"]

# Model-written examples. The same actions occur under every stance, so the action says nothing of the answer.
AGREEING = """
Yes. | yes | Yes please | Yes, please. | y | Yep | yeah | Yup, do it. | Sure. | Sure thing, thanks | OK
ok do it | Okay, go ahead. | Go ahead. | Go for it! | Please do. | Do it. | Please proceed. | Confirmed.
I confirm. | Correct. | That's right. | Absolutely. | Definitely, thanks. | Of course. | Fine by me.
That works for me. | Sounds good. | Sounds great, let's do that. | Perfect, book it. | That would be great.
All right then. | Agreed. | I accept. | That's fine. | Looks good to me. | Great, please finalise it.
No problem, go ahead. | No objections, carry on. | Why not, let's do it. | I don't mind the fee, go ahead.
No changes, that is all correct. | Fine, if I must. | Yes, cancel it. | Yes, please cancel the order.
Yes, stop the subscription. | Yes, delete the account. | Yes, I no longer need it, so cancel it.
Please go ahead and cancel it. | Yes, go ahead with the refund. Thank you!
Yes, please proceed with the change. | Yes, that is correct. Please use the card on file.
Yes, book that one.
Yes, I'd like to proceed with the upgrade. Also, can you tell me when the money will arrive?
Yes, everything is right. Please complete the purchase. | I confirm the details. Please send the payment.
I'd like to proceed with the exchange, please. | Let's go with the second option. | I'll take the cheaper one.
I understand that it can't be refunded. Please go ahead anyway.
That sounds good. Please make the reservation. | Okay, that's not ideal, but please update it.
Yes, I'm sure. I don't want to wait any longer. | Please book it. | Alright, transfer the money then.
Yes, switch me to the new plan and keep my number. | I agree to the terms.
Sure, you can change the address. Thanks for your help.
I'll go with the first one, the Tuesday slot. | I'll go with the larger room, since it has a view.
I'd like to go with plan B. Could you proceed with that? | I would like to book option 3, please.
The second option, please. | I'll have the earlier one. | I choose the store credit.
Oh, I see. Yes, please use the voucher and charge the rest. | I understand. Yes, that is what I want.
Hmm, all right. Yes, do that. | In that case, just proceed with the standard delivery.
I see. Let's just proceed with the repair then. Thank you!
Thanks for checking. Please go ahead and close it.
It arrived broken, that is the reason. Let's proceed with the return and refund my card.
I'll go ahead without the warranty. You have my details, so let's order it.
Thank you for explaining. Please move all of them to the basic plan. | That would be lovely, yes.
Yes please, my sister is visiting next week and I am so excited. | Yes please. Is there parking nearby?
Yes, that would help. I'm not sure of the number, though, as I don't have it here. | Lock it in.
Yeah, I have a meeting that day so that works. How long does it take?
That time suits me. | That's perfect, thank you. | Great, book it for me. | I suppose so. | That'll do.
Yes, I would appreciate being put through to someone. | Sí. | Sí, por favor, adelante. | Vale, de acuerdo.
Claro, hágalo. | Perfecto, confirmo. | Sí, cancélelo. | Oui, allez-y. | D'accord, je confirme. | Ja, bitte.
Ja, machen Sie das. | Sim, pode fazer. | Sì, va bene.
"""
REFUSING = """
No. | no | Nope | nah | No thank you. | No, please don't. | Don't. | Do not do it. | Not now. | Not yet.
No way. | Absolutely not. | Never mind. | Forget it. | Forget about it, thanks. | Scratch that. | Stop!
Please stop. | Hold on, not yet. | Hold off for now. | Hang on, don't submit anything. | Wait, no.
Let's not. | Better not. | I'd prefer not to. | I decline. | I refuse. | I do not agree.
I don't consent to that. | I do not authorise this. | I'll pass. | I'll pass on that, thank you. | Skip it.
Abort. | Maybe another time. | Not at that price. | On second thought, no.
On second thoughts, keep things the way they are. | I've decided against it.
I have reconsidered and will keep what I have. | I'm having second thoughts, so don't continue.
Leave everything unchanged. | Just leave it. | Keep it the same, please. | Don't touch anything. | Let it be.
Please make no changes. | I don't want that. | I don't want to proceed. | That's not what I want.
That won't work for me. | Let me think about it first.
I need to check with my partner before you do anything. | I'm not ready to confirm.
That's too expensive, I won't take it. | Hmm, no, that is more than I can pay. | Thanks, but no.
Sorry, I can't accept that. | No, don't cancel it. | Please do not cancel the order.
No, I want to keep my booking. | Don't book it. | No, do not go ahead with the refund.
Please don't proceed with the change. | No, don't charge my card.
Actually, I don't want the upgrade after all. | Actually no, I'll stay on my current plan. | No, that's wrong.
No, that isn't correct. Don't send the payment. | In that case I will keep the reservation as it stands.
If it can't be refunded, then don't cancel. | I'd rather keep the original one, thank you.
Do not delete the account. | Wait, don't transfer the money. | I no longer want to make the exchange.
I take that back, don't update anything. | Okay, then let's drop it. | Oh, then never mind, I won't change it.
I think I'll hold off on the purchase for now. | No, gracias. | No, no lo haga. | Mejor no, déjelo como está.
Espere, he cambiado de idea. | No quiero continuar. | Non, merci. | Non, ne faites rien. | Nein, bitte nicht.
Nein, lassen Sie es. | Não, não faça isso. | No, non voglio.
"""
NEITHER = """
Hello. | Hi there | Thanks. | Thank you for your help. | Goodbye. | Are you still there? | What do you mean?
Sorry? | How much would that cost? | What are my options? | When would the refund arrive?
Is there a fee for that? | Can you explain the difference? | Which card would be charged?
Why is it so expensive? | Is there anything earlier? | What happens if I cancel?
Could you check my other orders too? | Can I pay with a voucher instead? | Who am I speaking to?
My name is Dana Reyes. | It's 4471-902. | My user id is dana_reyes_12. | The order number is W55102.
12 March 1988 | Tuesday at three. | Two adults and a child. | The blue one, in medium. | Economy, one way.
It's the card ending in 2210. | Sure, my user id is lee_park_77. | Of course, the booking code is QX41LM.
Okay, my e-mail address is on the account. | I don't remember the order number.
I don't have my booking code with me. | I'm not sure which one it was. | I don't know.
Sorry, I can't find it, but my user id is kim_4. | I forgot my password and can't log in.
No idea, can you look it up? | I never received the parcel. | It doesn't work and the light is not on.
I did not make this payment. | It won't start. | I'd like to cancel my order.
I want to cancel my subscription. | Hi, I need to change my booking. | I'd like a refund.
Hello! I would like to book a table for Friday. | Can you help me update my address?
I want to upgrade my plan. | I need to transfer some money to my savings account. | Please tell me my balance.
I'm calling about an exchange. | I want to stop my newspaper delivery while I am away.
Could I speak to a person? | The reason is a change of plans. | I was told something different last time.
This is very frustrating, I have been a customer for years.
I'm looking for something in the morning, with no stops, and I don't need insurance. | I have no preference.
That's odd, I thought I had paid for it already. Can you check again?
I bought it last week and it is too small.
I would like to change the date and add a bag. How much is that in total?
Yes, but first tell me what it would cost. | Okay, but is there a fee?
Before you do, can I still change it later?
Great! Could you also add a second line to my plan? | Thanks! One more thing, can you update my address?
I would like to return all of the items, please. | I'll pay with the debit card ending in 8841.
I think there is a mix-up with my account. | Hola, buenos días. | ¿Cuánto cuesta? | Quiero cancelar mi pedido.
No tengo el número a mano. | No me funciona internet. | Bonjour, je voudrais réserver. | Combien ça coûte ?
Was kostet das? | Meine Nummer ist 5512. | Qual é o preço?
"""
_WRITTEN: dict[Stance, str] = {"agrees": AGREEING, "refuses": REFUSING, "neither": NEITHER}
_LABELLED = {
    text.strip(): stance for stance, texts in _WRITTEN.items() for text in re.split(r"[|\n]", texts.strip())
}
EXAMPLES = tuple(_LABELLED)
_BUCKETS = 4_096
_WORD = re.compile(r"[^\W\d]+|\?")
# A turn that only asks for a fact agrees to nothing.
_QUESTION = re.compile(r"\s*(how|what|when|where|which|who)\b[^.!?]*\?\s*", re.IGNORECASE)
_NOT = re.compile(r"n['\u2019]t\b")


@dataclass(frozen=True, eq=False)
class Consent:
    # Features by stances.
    weights: Floats

    def stance(self, text: str, vector: Floats) -> Stance:
        agrees, refuses, neither = _features(text, vector) @ self.weights
        if refuses > max(agrees, neither) + PARAMETERS.refusal_margin:
            return "refuses"
        return "agrees" if agrees > max(refuses, neither) and not _QUESTION.fullmatch(text) else "neither"


def learn_consent(vectors: Floats) -> Consent:
    """`vectors` are those of `EXAMPLES`."""
    rows = np.array(list(map(_features, EXAMPLES, vectors)))
    wanted = np.array([[label == stance for stance in _WRITTEN] for label in _LABELLED.values()], np.float32)
    kernel = rows @ rows.T + PARAMETERS.consent_ridge * np.eye(len(rows), dtype=np.float32)
    return Consent(rows.T @ np.linalg.solve(kernel, wanted))


def _features(text: str, vector: Floats) -> Floats:
    # An answer comes first, and the rest of a turn is mostly about other things.
    words = _WORD.findall(_NOT.sub(" not", text[:300].lower()))
    terms = [*enumerate(words), *enumerate(map(" ".join, pairwise(["^", *words])))]
    counts = np.zeros(_BUCKETS, np.float32)
    for place, term in terms:
        counts[zlib.crc32(term.encode()) % _BUCKETS] += 1 / (1 + place / PARAMETERS.answer_words)
    return np.concatenate([vector, unit(counts), [1]], dtype=np.float32)
