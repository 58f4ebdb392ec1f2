import json

import pytest

from learning.formats.masking import Masker

ALL = Masker(["email", "phone", "card", "key"], b"secret")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("email", "ada.l+shop@mail.example.co.uk"),
        ("email", "zoë@exämple.org"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "(415) 555-0132"),
        ("phone", "415.555.0132"),
        ("phone", "020 7946 0958"),
        ("card", "4111 1111 1111 1111"),
        ("card", "378282246310005"),
        ("key", "sk-" + "aB3" * 10),
        ("key", "AKIA" + "EXAMPLE0" * 2),
    ],
)
def test_a_value_becomes_a_pseudonym_of_its_kind(kind, value):
    masked = ALL.text(f"Use {value}, please.")
    assert masked == f"Use {ALL.text(value)}, please."
    assert ALL.text(value).startswith(f"[{kind}-")
    assert ALL.text(masked) == masked
    assert Masker({"email", "phone", "card", "key"} - {kind}, b"secret").text(value) == value


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111 1111 1111 1112 of 2026-03-14 12:30:45",
        "It cost 1,234,567.89 at 192.168.100.200, version 10.2.3",
        "550e8400-e29b-41d4-a716-446655440000",
        "At 1766620800000, pi was 3.141592653589793",
        "The risk-assessment-for-the-whole-quarter is @home",
    ],
)
def test_other_numbers_and_words_stay(text):
    assert ALL.text(text) == text


def test_equal_values_get_one_pseudonym_that_depends_on_the_secret():
    assert ALL.text("4111-1111-1111-1111") == ALL.text("4111111111111111")
    assert ALL.text("Ada@example.org") == ALL.text("ada@example.org") != ALL.text("bo@example.org")
    assert Masker(["email"], b"other").text("ada@example.org") != ALL.text("ada@example.org")


def test_json_in_a_string_is_masked_and_stays_json():
    arguments = '{"to": "ada\\u0040example.org", "card": 4111111111111111, "mobile": "5550132999"}'
    masked = json.loads(ALL.text(arguments))
    assert [value.partition("-")[0] for value in masked.values()] == ["[email", "[card", "[phone"]


@pytest.mark.parametrize(
    ("around", "value"),
    [
        ("我的邮箱是{}请把退款寄给我", "ada@example.org"),
        ("?email={}&page=2", "ada%40example.org"),
        ("order 2024 {}", "4111 1111 1111 1111"),
        ("'Card:\\n{}'", "4111\u00a01111\u00a01111\u00a01111"),
        ("'To:\\n{}'", "ada@example.org"),
        ("'Key:\\t{}'", "sk-" + "aB3" * 10),
        ("– {} –", "415–555–0132"),
    ],
)
def test_only_the_value_goes(around, value):
    assert ALL.text(around.format(value)) == around.format(ALL.text(value)) != around.format(value)


def test_a_fields_name_tells_a_phone_from_another_number():
    kept = {"mobile_order_id": 12345678, "phone_verified_at": "2026-01-05", "hotel": "12345678"}
    masked = ALL.value(kept | {"phone": {"number": "4155552671"}, "tel": "4155552671"})
    assert masked == kept | {"phone": {"number": masked["tel"]}, "tel": ALL.text("415-555-2671")}


def test_half_a_character_in_json_stays_storable():
    assert b"[email-" in ALL.text('{"to": "ada@example.org \\ud83d"}').encode()
