import json
import re

import pytest
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from tests.support import shared
from tests.webapp.helpers import store, trace

URL = "/p/shop/review/compare/"
CHOICES = {"0": "tie", "Tie": "tie", "1": "first", "2": "second"}


def test_agreement_on_pandalm_equals_scikit_learns(api):
    pairs, verdicts = (
        json.loads(shared(f"data/pandalm/{name}testset-v1.json").read_text())
        for name in ("", "gpt-3.5-turbo-")
    )
    said = {
        f"annotator{n}": [CHOICES[str(pair[f"annotator{n}"])] for pair in pairs] for n in (1, 2, 3)
    }
    said["gpt-3.5"] = [CHOICES.get(str(verdict["gpt_result"])) for verdict in verdicts]
    records = [
        {
            "id": pair["idx"],
            "messages": [{"role": "user", "content": f"{pair['instruction']}\n{pair['input']}"}],
            "first": str(pair["response1"]),
            "second": str(pair["response2"]),
            "votes": [
                {
                    "voter": who,
                    "choice": given[n],
                    "source": "judge" if "gpt" in who else "reviewer",
                }
                for who, given in said.items()
            ],
        }
        for n, pair in enumerate(pairs)
    ]
    assert len(api.post("/comparisons", records).json()["ids"]) == 999
    found = api.get("/agreement").json()["comparisons"]
    assert [row["errors"] for row in found] == [0, 0, 25, 0, 25, 25]
    for figures in found:
        both = zip(*(said[rater["name"]] for rater in figures["raters"]), strict=True)
        one, other = zip(*(pair for pair in both if None not in pair), strict=True)
        assert figures["kappa"] == pytest.approx(cohen_kappa_score(one, other))
        assert figures["confusion"] == confusion_matrix(one, other).tolist()


def test_replies_are_shown_blind_in_random_order_and_votes_map_back(project, api, reviewer):
    answers = {"model-new": "Right.", "model-old": "Wrong."}
    store(
        project,
        *(trace(f"Q{n}", reply, model=m) for n in range(24) for m, reply in answers.items()),
    )
    client = reviewer("ada").client
    sides = []
    for _ in range(2):
        client.post(f"{URL}gather/")
    while shown := re.search(r'name="comparison" value="(\d+)"', page := client.get(URL).text):
        assert "model-" not in page
        sides.append("left" if page.index("Right.") < page.index("Wrong.") else "right")
        client.post(URL, {"comparison": shown[1], "side": sides[-1]})
    assert (len(sides), set(sides)) == (24, {"left", "right"})
    [result] = api.get("/agreement").json()["preferences"]
    assert (result["authors"], result["wins"], result["losses"]) == (list(answers), 24, 0)


def test_a_bad_comparison_is_refused_by_its_index(project, api):
    good = {"messages": trace()["messages"][:2], "first": "a", "second": "b"}
    reply = api.post("/comparisons", [good, good | {"second": None}])
    assert reply.json()["error"] == "Nothing was stored. At index 1: second: this is required."
    assert not project.comparisons.exists()
