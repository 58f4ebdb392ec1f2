"""Reads rendered pages in tests."""


def text_of_page(response):
    """Return a page's HTML with each run of whitespace as one space, as a browser shows it."""
    return " ".join(response.content.decode().split())
