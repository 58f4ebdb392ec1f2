import pytest

PAGE = "http://testserver/p/shop/rubric/?version=1"
BACK_TO_PAGE = "/sign-in/?next=/p/shop/rubric/%3Fversion%3D1"


@pytest.mark.parametrize("fragment", ["/p/shop/rubric/probe/1/", "/operations/"])
def test_a_signed_out_refresh_takes_the_whole_page_to_sign_in(db, client, fragment):
    response = client.get(fragment, headers={"HX-Request": "true", "HX-Current-URL": PAGE})
    assert (response.status_code, response.content) == (200, b"")
    assert response["HX-Redirect"] == BACK_TO_PAGE


def test_a_signed_out_form_leads_back_to_its_page_on_this_site_only(db, client):
    action = "/p/shop/hacks/1/remove/"
    assert client.post(action, headers={"Referer": PAGE}).url == BACK_TO_PAGE
    elsewhere = client.post(action, headers={"Referer": "http://other.example/page"})
    assert elsewhere.url == f"/sign-in/?next={action}"


def test_a_refusal_is_not_drawn_inside_a_part_of_the_page(signed_in):
    headers = {"HX-Request": "true", "Referer": PAGE}
    response = signed_in("reviewer").post("/p/shop/traces/bulk/", headers=headers)
    assert (response.content, response["HX-Redirect"]) == (b"", PAGE)
