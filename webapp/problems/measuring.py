"""Measures each problem in the latest releases, closes those that have gone, and reopens them."""

from collections import defaultdict
from itertools import product

from learning.problems.rates import Rate, has_gone, persists, relapse
from webapp.problems.actions import change_state
from webapp.problems.evidence import ProblemCounter, one_for_each_unit
from webapp.problems.holding import holding
from webapp.problems.labels import Rating, RecentLabels
from webapp.problems.models import Problem, ProblemSearch, ProblemState, ReleaseRate
from webapp.projects.models import Project
from webapp.releases.models import Release
from webapp.releases.status import Status
from webapp.traces.models import Source

_RELEASES_MEASURED = 3
_ACTOR = "live traffic"


def _in_words(rate: Rate) -> str:
    return f"{rate.failures:,} of {rate.rated:,} ({rate.share:.1%})"


def _judges_by_problem(project: Project) -> defaultdict[int, frozenset[str]]:
    """Return the judges, such as online evals, that have found each problem."""
    judges = defaultdict[int, frozenset[str]](frozenset)
    found = project.failures.filter(label__source=Source.JUDGE).exclude(problem=None)
    for problem_pk, author in found.values_list("problem", "label__author").distinct():
        judges[problem_pk] |= {author}
    return judges


class Measurer:
    """Measures a project's problems by one reading of its labels. Sources are never pooled."""

    def __init__(self, job: ProblemSearch, labels: RecentLabels) -> None:
        self._job = job
        self._has_all_labels = labels.is_complete
        self._counter = ProblemCounter(job.project, labels)
        self._judges_by_problem = _judges_by_problem(job.project)
        self._fair_ratings: dict[tuple[str, str, frozenset[str]], list[Rating]] = {}
        self._by_source = defaultdict[str, list[Rating]](list)
        for rating in labels.ratings():
            self._by_source[rating.source].append(rating)

    def run(self) -> None:
        project = self._job.project
        releases = project.releases.select_related("champion", "challenger")
        in_service = releases.filter(
            status=Status.PROMOTED, challenger=project.champion.candidate
        ).first()
        measured = {*releases[:_RELEASES_MEASURED], *filter(None, [in_service])}

        for problem in project.problems.all():
            for release, source in product(measured, self._by_source):
                self._store_rate(problem, release, source)
            if problem.state == ProblemState.CLOSED:
                self._reopen_if_back(problem)
            elif problem.is_unresolved and in_service:
                self._close_if_gone(problem, in_service)

    def _ratings_for(self, problem: Problem, source: str) -> list[Rating]:
        """Return a source's ratings, without those of judges that have never found the problem.

        Such a judge may ask another question, and its passes would look like a fall in the rate.
        """
        ratings = self._by_source[source]
        if source != Source.JUDGE:
            return ratings
        judges = self._judges_by_problem[problem.pk]
        return [rating for rating in ratings if rating.authors & judges]

    def _served_by(self, problem: Problem, name: str, source: str) -> list[Rating]:
        """Return the fair ratings of a candidate's conversations."""
        key = (name, source, self._judges_by_problem[problem.pk])
        if key not in self._fair_ratings:
            ratings = self._ratings_for(problem, source)
            fair = [rating for rating in ratings if rating.is_fair and rating.candidate == name]
            self._fair_ratings[key] = one_for_each_unit(fair)
        return self._fair_ratings[key]

    def _store_rate(self, problem: Problem, release: Release, source: str) -> None:
        before_ratings = self._served_by(problem, release.champion.name, source)
        after_ratings = self._served_by(problem, release.challenger.name, source)
        before = self._counter.rate(problem.pk, before_ratings)
        after = self._counter.rate(problem.pk, after_ratings)
        cautious = self._counter.cautious_rate(problem.pk, before_ratings, after_ratings)

        stored = problem.rates.filter(release=release, source=source).first()
        if stored and not self._has_all_labels:
            # A candidate that no longer serves drops out of the latest labels.
            before = max(before, stored.before, key=lambda rate: rate.rated)
            after = after if after.rated else stored.after
        if not (before.rated and after.rated):
            return
        if not (stored or before.failures or after.failures):
            return

        figures = {
            "failures_before": before.failures,
            "rated_before": before.rated,
            "failures_after": after.failures,
            "rated_after": after.rated,
            "hidden_after": max(0, cautious.failures - after.failures),
        }
        if stored and all(getattr(stored, name) == value for name, value in figures.items()):
            return
        with holding(self._job):
            if Problem.objects.filter(pk=problem.pk).exists():
                problem.rates.update_or_create(release=release, source=source, defaults=figures)

    def _close_if_gone(self, problem: Problem, release: Release) -> None:
        """Close the problem if one source shows that it has gone, and none that it persists."""
        shown_gone = []
        for rate in problem.rates.filter(release=release):
            before_ratings = self._served_by(problem, release.champion.name, rate.source)
            ratings = self._served_by(problem, release.challenger.name, rate.source)
            if problem.reopened_at:
                ratings = [rating for rating in ratings if rating.timestamp > problem.reopened_at]
            if persists(rate.before, self._counter.rate(problem.pk, ratings)):
                return
            after = self._counter.cautious_rate(problem.pk, before_ratings, ratings)
            if has_gone(rate.before, after):
                shown_gone.append((rate, after))
        if not shown_gone:
            return

        rate, after = min(shown_gone, key=lambda pair: Source.values.index(pair[0].source))
        reason = (
            f"Release {release.number} closed it. By {rate.source} labels, it was in "
            f"{_in_words(rate.before)} of {release.champion}'s conversations, and is in "
            f"{_in_words(after)} of {release.challenger}'s."
        )
        self._change(problem, ProblemState.CLOSED, reason, closed_by=rate)

    def _reopen_if_back(self, problem: Problem) -> None:
        closing = problem.closed_by
        if closing is None:
            return
        release = closing.release
        if release.status == Status.ROLLED_BACK:
            reason = f"Release {release.number}, which had closed it, was rolled back."
            self._change(problem, ProblemState.OPEN, reason)
            return

        # The users of a holdback or a live test see another model than the one in service.
        in_service = ("", self._job.project.champion.candidate.name)
        # Picked labels count here too, since to reopen is the cautious choice.
        for source in self._by_source:
            ratings = self._ratings_for(problem, source)
            since = one_for_each_unit(
                rating
                for rating in ratings
                if rating.timestamp > problem.state_since and rating.candidate in in_service
            )
            earlier = one_for_each_unit(
                rating for rating in ratings if rating.candidate == release.champion.name
            )
            before = self._counter.rate(problem.pk, earlier)
            outcomes = self._counter.outcomes(problem.pk, since)
            if latest := relapse(before if before.failures else closing.before, outcomes):
                reason = (
                    f"It has come back since release {release.number} closed it. By {source} "
                    f"labels, it is in {_in_words(latest)} of the latest conversations."
                )
                self._change(problem, ProblemState.OPEN, reason)
                return

    def _change(
        self,
        problem: Problem,
        state: ProblemState,
        reason: str,
        closed_by: ReleaseRate | None = None,
    ) -> None:
        """Change the problem's state, unless a reviewer has changed the problem meanwhile."""
        with holding(self._job):
            unchanged = Problem.objects.filter(pk=problem.pk, state_since=problem.state_since)
            has_its_rate = not closed_by or problem.rates.filter(pk=closed_by.pk).exists()
            if unchanged.exists() and has_its_rate:
                change_state(problem, state, reason, _ACTOR, closed_by=closed_by)
