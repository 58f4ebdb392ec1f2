"""A generated mailbox with two real tools, and questions about its mail."""

import random
import re
import sqlite3
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

UNKNOWN = "I don't know."
PROMPT = f"Answer from the user's mail, in one word. If it does not say, answer: {UNKNOWN}"


def _tool(name: str, description: str, argument: str, kind: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {argument: {"type": kind}}, "required": [argument]}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("search", "Finds mail with all the words.", "query", "string"),
    _tool("read", "Shows a mail.", "id", "integer"),
]
_PEOPLE = "Anna Ben Carl Dana Eric Grace Henry Ivan Julia Kate Leo Maria Nick Oscar Paul Rosa Sam"
_PROJECTS = (
    "amber anchor apple arrow atlas autumn badge bamboo banner basket beacon bear berry bison "
    "blade bloom bolt breeze brick bridge bronze brook cabin cactus camel candle canyon carbon "
    "castle cedar chalk cherry cliff cloud clover cobalt comet copper coral cotton crane crown "
    "crystal dawn delta desert diamond dolphin dragon drum eagle echo elm ember falcon feather "
    "fern flame flint forest fossil fox frost galaxy garden ginger glacier gold granite grove "
    "hammer harbor hawk hazel helmet honey horizon iron island ivory jade jungle kettle kite "
    "ladder lagoon lantern laser lava lemon lily lion lotus magnet mango maple marble meadow "
    "mercury mint mirror moon moss nectar nickel oak oasis ocean olive onion orbit orchid otter "
    "owl palm panda paper peach pearl pepper pilot pine planet plum polar prism pulse quartz "
    "rabbit radar rainbow raven reef ridge river robin rocket ruby saddle sail salmon shadow "
    "shell silk silver slate spark spruce steel stone storm summit swan thunder tiger timber "
    "torch tower tulip tundra turtle valley velvet violet volcano walnut whale willow wolf zebra"
)
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_CITIES = "Berlin Boston Cairo Dublin Lima London Madrid Paris Rome Sydney Tokyo Vienna"


class _FactKind(NamedTuple):
    values: list[str]
    statements: list[str]
    questions: list[str]


_FACTS = {
    "day": _FactKind(
        _DAYS.split(),
        ["It is on {}.", "Let us meet on {}.", "{} suits me."],
        ["Which day did {who} pick for {what}?", "On what day does {who} want {what}?"],
    ),
    "city": _FactKind(
        _CITIES.split(),
        ["It will be in {}.", "We fly to {}.", "{} is the place."],
        ["Which city did {who} name for {what}?", "In what city does {who} want {what}?"],
    ),
    "guests": _FactKind(
        [str(count) for count in range(11, 99)],
        ["Expect {} guests.", "{} people will come.", "We need {} seats."],
        ["How many guests did {who} plan for {what}?", "How many does {who} expect at {what}?"],
    ),
}
_SENDERS_A_TOPIC = 2
_FACTS_A_MAIL = 2
_MOST_HITS = 3
_UNKNOWN_SENDER = 0.1
_UNKNOWN_FACT = 0.06


@dataclass(frozen=True)
class Mail:
    id: int
    sender: str
    subject: str
    body: str
    facts: dict[str, str]


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    subject: str
    sender: str
    fact: str

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [{"role": "system", "content": PROMPT}, {"role": "user", "content": self.text}]


def subjects(rng: random.Random) -> list[str]:
    projects = [f"project {name}" for name in _PROJECTS.split()]
    return rng.sample(projects, len(projects))


def _write_mail(number: int, sender: str, subject: str, rng: random.Random) -> Mail:
    kinds = rng.sample(list(_FACTS), _FACTS_A_MAIL)
    facts = {kind: rng.choice(_FACTS[kind].values) for kind in kinds}
    sentences = [rng.choice(_FACTS[kind].statements).format(facts[kind]) for kind in kinds]
    return Mail(number, sender, subject, " ".join(sentences), facts)


class Mailbox:
    def __init__(self, about: list[str], rng: random.Random) -> None:
        self._rng = rng
        self.mail = dict[int, Mail]()
        self._lock = threading.Lock()
        ids = iter(rng.sample(range(1, 1000), _SENDERS_A_TOPIC * len(about)))
        for subject in about:
            for sender in rng.sample(_PEOPLE.split(), _SENDERS_A_TOPIC):
                mail = _write_mail(next(ids), sender, subject, rng)
                self.mail[mail.id] = mail
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute("CREATE VIRTUAL TABLE mail USING fts5(sender, subject, body)")
        self._index.executemany(
            "INSERT INTO mail (rowid, sender, subject, body) VALUES (?, ?, ?, ?)",
            [(mail.id, mail.sender, mail.subject, mail.body) for mail in self.mail.values()],
        )

    def question(self, subject: str) -> Question:
        """Make up a question. About one in six has no answer in that person's mail."""
        rng = self._rng
        thread = [mail for mail in self.mail.values() if mail.subject == subject]
        mail = rng.choice(thread)
        luck = rng.random()
        sender = mail.sender
        fact = rng.choice([*mail.facts])
        answer = mail.facts[fact]
        if luck < _UNKNOWN_SENDER:
            strangers = sorted(set(_PEOPLE.split()) - {mail.sender for mail in thread})
            sender = rng.choice(strangers)
            answer = UNKNOWN
        elif luck < _UNKNOWN_SENDER + _UNKNOWN_FACT:
            fact = rng.choice(sorted(_FACTS.keys() - mail.facts.keys()))
            answer = UNKNOWN
        text = rng.choice(_FACTS[fact].questions).format(who=sender, what=subject)
        return Question(text, answer, subject, sender, fact)

    def search(self, query: str) -> list[Mail]:
        words = " ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
        with self._lock:
            rows = self._index.execute(
                "SELECT rowid FROM mail WHERE mail MATCH ? ORDER BY rowid DESC LIMIT ?",
                (words, _MOST_HITS),
            ).fetchall()
        return [self.mail[number] for (number,) in rows]

    def call(self, tool: str, arguments: Any) -> str:
        match tool, arguments:
            case "search", {"query": str(query)}:
                hits = [f"{mail.id} from {mail.sender}" for mail in self.search(query)]
                return "\n".join(hits) or "No mail found."
            case "read", {"id": int(number) | float(number)}:
                mail = self.mail.get(int(number))
                return f"From {mail.sender}: {mail.body}" if mail else "No such mail."
        return "Error: The call does not fit any tool."
