from typing import Any

from ninja import Router

from learning.errors import RecordError, UserError
from learning.formats.native import read_as
from learning.types.json_values import parse_json
from webapp.projects.access import KeyRequest
from webapp.review import agreement
from webapp.review.comparisons import ComparisonRecord, add_comparisons

router = Router(tags=["review"])


@router.post("/comparisons")
def post_comparisons(request: KeyRequest) -> dict[str, Any]:
    """Takes `{id?, messages, first, second, first_by?, second_by?, votes?}`, or an array."""
    body = parse_json(request.body)
    records = list[ComparisonRecord]()
    try:
        for raw in body if isinstance(body, list) else [body]:
            records.append(read_as(ComparisonRecord, raw))
    except RecordError as error:
        raise UserError(f"Nothing was stored. At index {len(records)}: {error}") from error
    return {"ids": add_comparisons(project=request.auth.project, records=records)}


@router.get("/agreement")
def get_agreement(request: KeyRequest) -> dict[str, Any]:
    """For each two raters, on flags in the blind overlap and on side-by-side comparisons."""
    project = request.auth.project
    return {
        "flags": agreement.agreement_on_flags(project),
        "comparisons": agreement.agreement_on_comparisons(project),
        "preferences": agreement.preferences(project),
    }
