import re

import pytest
from django.test import Client

from webapp.projects.models import User


class Reviewer:
    """Does what the desk's script does."""

    def __init__(self, project, name):
        user = User.objects.create_user(name)
        project.memberships.create(user=user, role="reviewer")
        self.client = Client()
        self.page = ""
        self.client.force_login(user)

    def take(self, queue, *in_hand):
        """The item's id and its trace's, or None."""
        self.page = self.client.post(f"/p/shop/review/{queue.pk}/next/", {"in_hand": in_hand}).text
        found = re.search(r'data-item="(\d+)" data-trace="(\d+)"', self.page)
        return found and (int(found[1]), int(found[2]))

    def respond(self, item, **form):
        return self.client.post(f"/p/shop/review/items/{item}/", form)

    def work(self, queue, verdict_of=lambda trace: "good"):
        traces = []
        while taken := self.take(queue):
            assert self.respond(taken[0], verdict=verdict_of(taken[1])).status_code == 200
            traces.append(taken[1])
        return traces


@pytest.fixture
def reviewer(project):
    return lambda name: Reviewer(project, name)
