"""Checks a run's servers before it trains, and decides whether it may go on."""

import shlex

from learning.errors import UserError
from learning.preflight.findings import Level
from learning.preflight.run_preflight import preflight_for
from learning.sampling.vllm import ServerPool
from learning.training.run import Trainer
from learning.types.json_values import storable_text

_NOT_CHECKED = "It is not known whether it will serve this run's adapter: run `tracewheel doctor`."


def check_servers(trainer: Trainer, pool: ServerPool) -> dict[str, list[str]]:
    """Return the checks that `passed` and the `warnings`, for the summary. A fault raises."""
    results = preflight_for(trainer).run(pool)

    passed = []
    warnings = []
    faults = []
    for replica, findings in zip(pool.replicas, results, strict=True):
        for finding in findings:
            line = storable_text(f"{replica.url}: {finding}")
            if finding.level == Level.PASSED:
                passed.append(line)
            elif finding.level == Level.ABSENT:
                warnings.append(f"{line} {_NOT_CHECKED}")
            elif finding.level == Level.FAULT and trainer.config.strict_preflight:
                faults.append(line)
            else:
                warnings.append(line)

    if faults:
        raise UserError(_explain_faults(trainer, faults))
    return {"passed": passed, "warnings": warnings}


def _explain_faults(trainer: Trainer, faults: list[str]) -> str:
    rank_flag = f"--rank={trainer.config.rank}"
    command = shlex.join(["tracewheel", "vllm-command", trainer.policy.name, rank_flag])
    return (
        f"The model server would not serve what this run trains. {' '.join(faults)} "
        f"For the whole command, run `{command}`. To train anyway, turn strict_preflight off."
    )
