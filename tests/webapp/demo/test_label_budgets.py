from collections import defaultdict
from types import SimpleNamespace

from benchmarks.queue import _RandomLabels
from webapp.demo import admin
from webapp.demo.client import GatewayReply
from webapp.demo.data import LabelledText
from webapp.demo.rounds import Demo
from webapp.demo.summary import summary_table


class Product:
    """Answers every message wrongly. Its gate never decides, and always wants five more labels."""

    def __init__(self, *_):
        self.waiting = []
        self.labelled = []
        self.labels_at_comparisons = []

    def ask(self, prompt, texts, max_tokens):
        self.waiting += texts
        return [GatewayReply(text, "wrong") for text in texts]

    def splits(self, ids):
        return dict.fromkeys(ids, "train")

    def release_of(self, candidate):
        self.labels_at_comparisons.append(len(self.labelled))
        return {"status": "inconclusive", "reason": "No clear gain shows."}

    def api(self, method, route, body=None):
        if route == "/queues":
            wanted = {"held_out": 5, "validation": 0}
            return {"items": [{"id": 1, "default": True, "labels_wanted": wanted}]}
        if route == "/queues/1/items":
            taken = self.waiting[: body["count"]]
            del self.waiting[: body["count"]]
            return {"items": [{"id": 1, "trace_id": id, "split": body["split"]} for id in taken]}
        if route.endswith(("/answer", "/feedback")):
            self.labelled.append(body.get("trace_id"))
        return {}


def start(demo_class, monkeypatch):
    monkeypatch.setattr(admin, "ProductClient", Product)
    train = [LabelledText(f"message {number}", "right") for number in range(1000)]
    data = SimpleNamespace(train=train, prompt="")
    return demo_class("", "shop", "key", data, seed=0, corrections=4, flags=10)


def test_the_random_baseline_spends_its_flags_on_the_latest_traffic(monkeypatch):
    demo = start(_RandomLabels, monkeypatch)
    demo._serve_for_review(20)
    demo.label_for_training("corrections")
    demo._serve_for_review(20)
    demo.label_for_training("corrections")
    demo.label_for_training("flags")
    assert demo.reviewer.given == {"corrections": 4, "flags": 10}
    assert len(set(demo._product.labelled)) == 14
    assert set(demo._product.labelled[4:]) <= set(demo._product.waiting[20:])


def test_an_undecided_comparison_is_repeated_once_with_the_whole_budget(monkeypatch):
    demo = start(Demo, monkeypatch)
    budget = demo.reviewer.left("held-out")
    assert demo._compare_offline("new")["status"] == "inconclusive"
    assert demo._product.labels_at_comparisons == [0, budget]


def test_the_summary_tells_of_a_repeated_comparison():
    release = {"number": 1, "status": "promoted", "reason": "", "rule": {"sentence": ""}}
    report = defaultdict(
        int, accuracy=defaultdict(int), candidates=defaultdict(str), measured_on={}
    )
    report["releases"] = [release]
    assert "once more" not in summary_table(report, "")
    report["repeated_comparisons"] = 1
    assert "undecided on 1 of the challengers" in summary_table(report, "")
