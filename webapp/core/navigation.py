"""The template tag for a link in a menu or a row of tabs."""

from django import template
from django.template import RequestContext
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()


@register.simple_tag(takes_context=True)
def nav_link(context: RequestContext, label: str, url_name: str, *subpaths: str) -> SafeString:
    """Link to a project's page, which is marked as current on itself and under `subpaths`.

    A subpath is the part of an address that follows the project's name, such as "runs/".
    """
    request = context["request"]
    url = reverse(url_name, args=[request.project])
    project_root = reverse("traces", args=[request.project])
    subpath = request.path.removeprefix(project_root)
    if request.path == url or subpath.startswith(subpaths):
        return format_html('<a href="{}" aria-current="page">{}</a>', url, label)
    return format_html('<a href="{}">{}</a>', url, label)
