from learning.types.records import DELETED, without_customer_text
from webapp.prompts.findings import PromptTrialFindings
from webapp.prompts.models import PromptTrial


def case(trace_id, text):
    reply = {"reply": text, "reward": 0.5, "reason": text}
    return {"trace_id": trace_id, "question": text, "reference": None, "old": reply, "new": None}


def test_erasure_reaches_all_of_one_traces_text_in_a_trial():
    stored = {"cases": [case("a", "Ada"), case("b", "Bob")], "scored": 0, "rewards": []}
    findings = PromptTrial(findings=stored).report
    assert findings.as_json() == stored

    erased = without_customer_text(findings, {"a"}).as_json()
    assert erased == stored | {"cases": [case("a", DELETED), case("b", "Bob")]}
    assert PromptTrialFindings.model_validate(erased).as_json() == erased
