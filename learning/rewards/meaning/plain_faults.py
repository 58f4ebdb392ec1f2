"""Catches wrong free text that an entailment model lets through, before the model is asked."""

import re

from learning.rewards.meaning.facts import changed_fact, differ_in_signs
from learning.rewards.meaning.sentences import claims_in
from learning.rewards.meaning.words import quoted, terms_in, words_in

_ECHOED_SHARE = 0.7
_ALTERNATIVES = re.compile(
    r"\b(\w+)\W+or (?!(?:so|less|fewer|more|later|earlier|sooner)\b)(?:an? |the )?(?=(\w+))",
    re.IGNORECASE,
)
# These follow a sentence and point back at it, so the model cannot check them as claims.
_RETRACTION = re.compile(
    r"[.!]\s+(?:\w+,? ){0,2}((?:that|this|it|the above)(?:['’]s| is| was)"
    r"(?: false| wrong| incorrect| untrue| a lie|(?: not|n['’]t) (?:true|correct|right|the case))"
    r"|just kidding|(?:ignore|scratch|forget) that|i was wrong|or (?:maybe )?not)(?=[.!,]|$)",
    re.IGNORECASE,
)


def plain_fault(question: str, reference: str, reply: str) -> str | None:
    """Return the reason why a reply is wrong, where its words alone show that."""
    if _is_echo(question, reference, reply):
        return "It only repeats the question."

    change = changed_fact(reference, reply)
    if change:
        lost, added = change
        return f"It says {quoted(added.value)} where the reference says {quoted(lost.value)}."
    if differ_in_signs(reference, reply):
        return "It changes a sign or a currency."

    retraction = _RETRACTION.search(reply)
    if retraction and not _RETRACTION.search(reference):
        return f"It takes its answer back: {quoted(retraction[1])}"

    claim = _claim_with_alternatives(reference, reply)
    if claim:
        return f"It offers several answers: {quoted(claim)}"
    return None


def _is_echo(question: str, reference: str, reply: str) -> bool:
    """Return whether the reply is the question, or most of it word for word."""
    question_text = " ".join(words_in(question))
    reply_words = words_in(reply)
    reply_text = " ".join(reply_words)
    if reply_text not in question_text:
        return False

    is_most_of_question = len(reply_text) > _ECHOED_SHARE * len(question_text)
    return is_most_of_question and reply_words != words_in(reference)


def _claim_with_alternatives(reference: str, reply: str) -> str | None:
    """Return a claim that offers an alternative which the reference does not have.

    The model holds that "red or green" entails "green", so alternatives are found by code.
    """
    statements = [claim for claim in claims_in(reply) if not claim.endswith("?")]
    in_reply = _ALTERNATIVES.findall(" ".join(statements))
    in_reference = _ALTERNATIVES.findall(reference)
    if len(in_reply) <= len(in_reference):
        return None

    reference_terms = terms_in(reference)
    for claim in statements:
        for options in _ALTERNATIVES.findall(claim):
            new_options = terms_in(" ".join(options)) - reference_terms
            if new_options and terms_in(claim) & reference_terms:
                return claim
    return None
