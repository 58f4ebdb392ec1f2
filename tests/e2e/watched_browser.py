"""A browser whose pages note all that goes wrong in them, and agree to every confirmation."""


class WatchedBrowser:
    """Each of its pages has these attributes:

    - `problems`, which all pages share. A test removes those that it expects. A request that
      fails is there as its address.
    - `questions`, the confirmations that the page has asked for.
    - `agrees`, which a test sets to False to refuse them.
    """

    def __init__(self, browser):
        self._browser = browser
        self.problems = []

    def new_context(self, **options):
        context = self._browser.new_context(**options)
        context.on("page", self._watch)
        return context

    def new_page(self, **options):
        return self.new_context(**options).new_page()

    def _watch(self, page):
        page.problems = self.problems
        page.questions = []
        page.agrees = True
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("response", self._note_response)
        page.on("console", self._note_message)
        page.on("dialog", lambda dialog: _answer(page, dialog))

    def _note_response(self, response):
        if response.status >= 400:
            self.problems.append(response.url)

    def _note_message(self, message):
        if message.type != "error":
            return
        if message.text.startswith("Failed to load resource: net::"):
            self.problems.append(message.location["url"])
        # A response with an error's status has been noted already.
        elif not message.text.startswith("Failed to load resource: the server responded"):
            self.problems.append(message.text)


def _answer(page, dialog):
    page.questions.append(dialog.message)
    if page.agrees:
        dialog.accept()
    else:
        dialog.dismiss()
