"""Which of the rubric's terms can judge a challenger fairly."""

from learning.rewards.terms import Term
from webapp.releases.models import Release


def independent_audit_terms(release: Release) -> list[Term]:
    """Return the audit terms that neither the challenger nor its ancestors were trained on."""
    challenger = release.challenger
    ancestors = challenger.adapter.lineage() if challenger.adapter else []
    version_numbers = [adapter.rubric_version for adapter in ancestors]
    version_numbers += challenger.optimised_for

    versions = release.project.rubric_versions.filter(number__in=version_numbers)
    training_rubrics = [version.rubric for version in versions]
    return release.rubric_version.rubric.independent_audits(training_rubrics)
