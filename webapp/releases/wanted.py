"""Says which candidates the model servers must hold."""

from webapp.deployments.models import Candidate, Champion
from webapp.releases.models import Release
from webapp.releases.status import OPEN, Status


def wanted_candidates(project_id: int) -> set[Candidate]:
    """Return the candidates that may get traffic, and the one that a rollback would restore."""
    champion = Champion.objects.get(project=project_id)
    wanted = {champion.candidate}
    if champion.fallback:
        wanted.add(champion.fallback)

    releases = Release.objects.filter(project=project_id)
    for release in releases.filter(status__in=OPEN):
        wanted.add(release.challenger)
    if last_promotion := releases.filter(status=Status.PROMOTED).first():
        wanted.add(last_promotion.champion)
    return wanted
