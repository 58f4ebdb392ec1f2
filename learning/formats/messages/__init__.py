"""The one reader of messages, whichever SDK wrote them and whatever wraps them.

`turns` rewrites a list of messages as OpenAI chat messages. `requests` and `replies` find that list
in a call's input and output. The other modules serve these three.
"""
