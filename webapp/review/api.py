"""The API's routes for queues, for side-by-side comparisons, and for agreement between raters."""

from ninja import Router

from learning.errors import RecordError, UserError
from learning.formats.validation import read_as
from learning.types.json_values import parse_request
from webapp.projects.access import KeyRequest
from webapp.review import agreement, bulk_api, label_api, queue_api
from webapp.review.comparisons import ComparisonRecord, add_comparisons, gather_comparisons
from webapp.review.responses import AgreementResponse, ComparisonIdsResponse, GatheredResponse

router = Router(tags=["review"], exclude_unset=True, by_alias=True)
router.add_router("", queue_api.router)
router.add_router("", label_api.router)
router.add_router("", bulk_api.router)


@router.post("/comparisons", response=ComparisonIdsResponse)
def post_comparisons(request: KeyRequest) -> ComparisonIdsResponse:
    """Add `{id?, messages, first, second, first_by?, second_by?, votes?}`, or an array of them."""
    body = parse_request(request.body)
    entries = body if isinstance(body, list) else [body]
    records = []
    for index, entry in enumerate(entries):
        try:
            records.append(read_as(ComparisonRecord, entry))
        except RecordError as error:
            raise UserError(f"Nothing was stored. At index {index}: {error}") from error

    ids = add_comparisons(project=request.auth.project, records=records)
    return ComparisonIdsResponse(ids=ids)


@router.post("/comparisons/gather", response=GatheredResponse)
def post_gather(request: KeyRequest) -> GatheredResponse:
    """Pair different replies to one prompt among recent traces, for reviewers to vote on."""
    return GatheredResponse(added=gather_comparisons(project=request.auth.project))


@router.get("/agreement", response=AgreementResponse)
def get_agreement(request: KeyRequest) -> AgreementResponse:
    """Return how far every two raters agree, on blind flags and on side-by-side comparisons."""
    project = request.auth.project
    return AgreementResponse(
        flags=agreement.agreement_on_flags(project),
        comparisons=agreement.agreement_on_comparisons(project),
        preferences=agreement.author_preferences(project),
    )
