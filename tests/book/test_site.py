"""The built site, in headless Chromium with no network."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import sync_playwright

from scripts import book, pages, repository

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [
    path.relative_to(ROOT)
    for path in (*pages.find(ROOT), *sorted(ROOT.glob("book/**/*.md")))
    if path.parent.name != "measured"
]
every_page = pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs a browser: put chromium or google-chrome on the path")
    site = book.render(ROOT, tmp_path_factory.mktemp("site"), {})
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page(offline=True)

        def open_page(source, width=1280):
            tab.set_viewport_size({"width": width, "height": 900})
            tab.goto((site / source).with_suffix(".html").as_uri())
            return tab

        yield open_page


@pytest.mark.parametrize(
    "source", [s for s in SOURCES if len(s.parts) == 3 and s.parent.name != "reference"], ids=str
)
def test_maths_is_typeset_and_whole_on_a_phone(visit, source):
    tab = visit(source, width=390)
    tab.wait_for_function("window.MathJax?.startup?.promise")
    tab.evaluate("MathJax.startup.promise")
    assert tab.locator(".math mjx-container").count() == tab.locator(".math").count() > 1
    widths = tab.eval_on_selector_all(
        "div.math mjx-math", "all => all.map(one => one.getBoundingClientRect().width)"
    )
    assert max(widths) <= tab.locator("div.math").first.bounding_box()["width"]
    assert tab.locator("mjx-merror").count() == 0
    assert "$" not in "".join(tab.locator("article p").all_inner_texts())


@every_page
def test_every_image_is_shown_with_alt_text(visit, source):
    text = (ROOT / source).read_text()
    images = visit(source).eval_on_selector_all(
        "article img", "all => all.map(i => [i.naturalWidth, i.alt])"
    )
    assert len(images) == sum(map(text.count, ('"image/png"', "{figure}", "<img ")))
    for width, alt in images:
        assert width >= 28 and " " in alt


@every_page
def test_internal_links_lead_somewhere(visit, source):
    links = visit(source).eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
    internal = [link for link in map(urlparse, set(links)) if link.scheme == "file"]
    assert len(internal) >= len(SOURCES)
    for link in internal:
        target = Path(unquote(link.path))
        assert target.is_file(), link
        assert not link.fragment or f'id="{unquote(link.fragment)}"' in target.read_text(), link


@every_page
def test_notebooks_and_only_they_open_in_colab(visit, source):
    links = visit(source).eval_on_selector_all(
        "a[href*='colab.research']", "all => all.map(a => a.href)"
    )
    project = repository.address().removeprefix("https://github.com/")
    expected = f"https://colab.research.google.com/github/{project}/blob/main/{source.as_posix()}"
    assert links == ([expected] if source.suffix == ".ipynb" else [])


@every_page
def test_a_page_shows_no_path_of_the_building_machine(visit, source):
    assert f"{ROOT}/" not in visit(source).locator("article").first.text_content()


def test_the_api_shows_what_a_keras_model_is_built_from(visit):
    text = visit(Path("book/reference/api")).locator("article").first.inner_text()
    assert "Averaged(model, image_shape, *, draws=20)" in text
    assert "*args" not in text and "Alias for field" not in text


@every_page
def test_a_page_fits_a_phone(visit, source):
    assert visit(source, width=390).evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    ("source", "subject"),
    [
        ("concepts/adversarial_examples", "ε = "),
        ("detection/adversarial_vae", "threshold "),
        ("pixeldefend/fashion_mnist", "step "),
    ],
)
def test_a_slider_changes_its_text_and_pictures_by_key_and_by_mouse(visit, source, subject):
    slider = visit(Path("book", source), width=390).locator(".slider")
    handle, frame = slider.get_by_role("slider"), slider.locator("[data-frame]:visible")
    seen = []
    for key in ["Home"] + ["ArrowRight"] * int(handle.get_attribute("max")):
        handle.press(key)
        pictures = frame.locator("img").evaluate_all("all => all.map(i => i.src).join()")
        seen.append((frame.inner_text(), pictures))  # an error, unless exactly one frame shows
    assert len(seen) > 10 and all(text.startswith(subject) for text, _ in seen)
    assert all(len(set(column)) > 10 for column in zip(*seen, strict=True))
    handle.click(position={"x": 2, "y": 8})
    assert frame.inner_text() == seen[0][0]
