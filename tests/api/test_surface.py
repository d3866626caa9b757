from tests.api import surface


def test_no_public_signature_or_flag_has_changed():
    released, present = surface.SNAPSHOT.read_text().splitlines(), surface.snapshot().splitlines()
    assert [line for line in released if line not in present] == [], "programs depend on these"
    assert [line for line in present if line not in released] == [], "run `make reference`"


def test_the_reference_page_is_up_to_date():
    assert surface.REFERENCE.read_text() == surface.reference(), "run `make reference`"
