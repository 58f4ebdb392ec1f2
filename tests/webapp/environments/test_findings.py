from webapp.playground.models import PlaygroundEpisode


def test_a_stored_episode_keeps_its_keys():
    score = {"term": "right", "value": None, "reason": "", "error": "Busy.", "may_pass": True}
    stored = {
        "prompt": [{"role": "user", "content": "Look."}],
        "messages": [
            {"role": "assistant", "content": "Where?", "source": None},
            {"role": "user", "content": "In the box.", "source": "replay"},
        ],
        "ending": "finished",
        "failure": None,
        "as_recorded": True,
        "scores": [score],
        "reward": None,
    }
    findings = PlaygroundEpisode(findings=stored).report
    assert findings.as_json() == stored
    assert findings.scores[0].retryable
    assert findings.sources == ["replay"]
