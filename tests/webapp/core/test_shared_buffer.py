from webapp.core.shared_buffer import SharedBuffer


def test_a_value_is_taken_once_and_leaves_nothing_in_the_memory():
    buffer = SharedBuffer()
    buffer.put(b"ada@example.com\0and more")

    assert [buffer.take(), buffer.take()] == [b"ada@example.com\0and more", b""]
    assert not buffer._memory.raw.strip(b"\0")
