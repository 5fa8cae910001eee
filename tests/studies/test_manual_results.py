import pytest
import update_docs


@pytest.mark.parametrize("path", update_docs.pages(), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_page_shows_what_the_committed_results_give(path):
    page = path.read_text("utf-8")
    assert update_docs.updated(page) == page, f"Run: python studies/update_docs.py {path}"
    stale = [place.name for place, result in update_docs.figures(page) if not update_docs.is_current(place, result)]
    assert not stale, f"Run: python studies/update_docs.py {path}"
