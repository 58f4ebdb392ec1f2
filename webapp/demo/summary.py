"""Writes a demo's report as text for the terminal."""

from typing import Any

_STAGES = {
    "base": "Base model",
    "round_one": "Round one: supervised on corrections",
    "warm_start": "Round two: supervised warm start",
    "grpo": "Round two: after GRPO",
    "final": "In service now",
}
_HACK_STAGES = {
    "base": "Base model",
    "warm_start": "Restarted: supervised warm start",
    "grpo": "Restarted: after GRPO",
    "final": "In service now",
}
_AGENT_STAGES = {
    "base": "Base model",
    "warm_start": "Supervised warm start",
    "grpo": "After GRPO",
    "final": "In service now",
}


def _about_the_hack(hack: dict[str, Any] | None) -> list[str]:
    if hack is None:
        return ["The policy found no hack this time, so run 1 was not restarted."]
    return [
        f"The watch stopped run 1 at step {hack['step']}. {hack['alarm']}",
        f"Of {hack['confirmed']} hacks, the naive rubric stopped {hack['stopped_before']}, "
        f"and the mended one {hack['stopped_after']}. One was: {hack['example']!r}",
    ]


def _about_samples(report: dict[str, Any]) -> list[str]:
    return [
        f"  To save time, {candidate} was measured on {count} of them."
        for candidate, count in report["measured_on"].items()
        if count < report["test_messages"]
    ]


def _about_repeats(report: dict[str, Any]) -> list[str]:
    if not report["repeated_comparisons"]:
        return []
    return [
        f"The gate was undecided on {report['repeated_comparisons']} of the challengers, and "
        "compared each once more with more held-out labels. Its 95% intervals do not allow for "
        "that second chance."
    ]


def _about_problems(report: dict[str, Any]) -> list[str]:
    lines = []
    for problem in report.get("problems", []):
        line = f"Problem “{problem['name']}”, {problem['state']}. {problem['reason']}"
        if problem["state"] != "closed" and problem["rates"]:
            rate = problem["rates"][0]
            before = "{failures} of {rated}".format_map(rate["before"])
            after = "{failures} of {rated}".format_map(rate["after"])
            line += f" In release {rate['release']} it went from {before} to {after}."
        lines.append(line)
    return lines


def _closing(report: dict[str, Any], url: str) -> list[str]:
    return [
        *(
            f"Release {release['number']}, {release['status']}. {release['reason']}"
            for release in report["releases"]
        ),
        *_about_problems(report),
        f"It took {report['seconds'] / 60:.1f} minutes.",
        f"\nCall the result at {url}/v1 with model {report['project']} and key {report['api_key']}",
    ]


def agent_table(report: dict[str, Any], url: str) -> str:
    rows = [
        f"  {title:<24}{report['accuracy'][stage]:7.1%}{report['made_up'][stage]:9.1%}"
        f"{report['turns'][stage]:7.1f}   {report['candidates'][stage]}"
        for stage, title in _AGENT_STAGES.items()
    ]
    return "\n".join(
        [
            f"\nOn {report['test_messages']} questions about mail that training never saw:\n",
            f"  {'':<24}{'Right':>7}{'Made up':>9}{'Turns':>7}",
            *rows,
            f"\nA simulated reviewer labelled {report['conversations']['train']} training "
            f"conversations. GRPO played {report['episodes']} episodes with {report['tools']} "
            f"tools, of which the environment dropped {report['dropped']}.",
            *_closing(report, url),
        ]
    )


def summary_table(report: dict[str, Any], url: str) -> str:
    rows = [
        f"  {title:<38}{100 * report['accuracy'][stage]:6.1f}%   {report['candidates'][stage]}"
        for stage, title in (_HACK_STAGES if "hack" in report else _STAGES).items()
    ]
    return "\n".join(
        [
            f"\nExact match on {report['test_messages']} test messages of {report['data']}:\n",
            *rows,
            *_about_samples(report),
            f"\nTraining saw {report['corrections']} corrections and {report['flags']} flags, from "
            "a simulated reviewer.",
            f"Never trained on: {report['evaluation_labels']} validation and held-out labels, and "
            f"{report['live_feedback']} live ratings.",
            f"The rule, declared beforehand: {report['releases'][-1]['rule']['sentence']}.",
            *_about_repeats(report),
            *(_about_the_hack(report["hack"]) if "hack" in report else []),
            *_closing(report, url),
        ]
    )
