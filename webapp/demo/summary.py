from typing import Any

_STAGES = {
    "base": "Base model",
    "round_one": "Round one: supervised on corrections",
    "warm_start": "Round two: supervised warm start",
    "grpo": "Round two: after GRPO",
    "final": "In service now",
}


def summary_table(report: dict[str, Any], url: str) -> str:
    rows = [
        f"  {title:<38}{100 * report['accuracy'][stage]:6.1f}%   {report['candidates'][stage]}"
        for stage, title in _STAGES.items()
    ]
    releases = [
        f"Release {release['number']}, {release['status']}. {release['reason']}"
        for release in report["releases"]
    ]
    return "\n".join(
        [
            f"\nExact match on {report['test_messages']} test messages of {report['data']}:\n",
            *rows,
            f"\nTraining saw {report['corrections']} corrections and {report['flags']} flags, from "
            "a simulated reviewer.",
            f"Never trained on: {report['evaluation_labels']} validation and held-out labels, and "
            f"{report['live_feedback']} live ratings.",
            f"The rule, declared beforehand: {report['releases'][-1]['rule']['sentence']}.",
            *releases,
            f"It took {report['seconds'] / 60:.1f} minutes.",
            f"\nCall the result at {url}/v1 with model {report['project']} and key "
            f"{report['api_key']}",
        ]
    )
