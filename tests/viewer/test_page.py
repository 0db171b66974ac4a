"""The page in Chromium. All tests share one browser and one server, which runs in this process."""

import re
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import dpobs
from dpobs.viewer.actions import Actions
from dpobs.viewer.server import serve_viewer

TIMEOUT_SECONDS = 120
VIEWPORT = {"width": 1280, "height": 800}
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OTHER_MODEL = "fence_pipeline_compact"


@pytest.fixture(scope="module")
def server_url():
    with serve_viewer(0, [], "cpu", "exact") as url:
        yield url


@pytest.fixture(scope="module")
def browser_tab():
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium_path:
        pytest.skip("requires Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_ARGUMENTS)
        yield browser.new_page(viewport=VIEWPORT)
        browser.close()


@pytest.fixture
def page(browser_tab, server_url):
    """The newly loaded page. A script error, a blocked resource or a request to another server fails the test."""
    errors = []

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith(server_url):
            errors.append(request.url)

    def check_console_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    listeners = {
        "request": check_request,
        "console": check_console_message,
        "pageerror": lambda error: errors.append(error),
    }
    for event, listener in listeners.items():
        browser_tab.on(event, listener)
    browser_tab.set_default_timeout(1000 * TIMEOUT_SECONDS)
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    browser_tab.goto(server_url)
    expect(browser_tab.locator("#restore")).to_be_visible()
    yield browser_tab
    for event, listener in listeners.items():
        browser_tab.remove_listener(event, listener)
    assert not errors


@contextmanager
def block_action(name):
    """Block the server in `Actions.<name>` until the context exits. Yield a function that waits for the first call."""
    started = threading.Event()
    released = threading.Event()
    action = getattr(Actions, name)

    def run_when_released(*arguments):
        started.set()
        assert released.wait(TIMEOUT_SECONDS)
        return action(*arguments)

    def wait_until_started():
        assert started.wait(TIMEOUT_SECONDS)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Actions, name, run_when_released)
        try:
            yield wait_until_started
        finally:
            released.set()


def upload_files(page, **paths):
    for field, path in paths.items():
        page.locator(f"#{field} input").set_input_files(path)


def upload_views(page, paths):
    upload_files(page, left=paths[0], right=paths[1])


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def restore_capture(page):
    click_button(page, "Remove obstructions")
    expect(page.locator("#results a").first).to_be_visible()


def download_result(page, index=0):
    """Return the file name and the BGR pixels of a result."""
    with page.expect_download() as download:
        page.locator("#results a").nth(index).click()
    return download.value.suggested_filename, cv2.imdecode(np.fromfile(download.value.path(), np.uint8), -1)


def compute_mean_view(paths):
    return np.mean([cv2.imread(path) for path in paths], axis=0)


def assert_no_result(page):
    """Assert without retrying, since a result must be cleared by the event that changes an input."""
    assert page.locator("#results a, #after[src], #mask[src], #disparity[src], #flicker[src]").count() == 0
    assert page.locator("#after-caption").text_content() == ""


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def test_16_bit_download_matches_the_python_api(page, pair, tmp_path):
    paths = [str(tmp_path / "left.png"), str(tmp_path / "right.png")]
    for path, view in zip(paths, pair, strict=True):
        cv2.imwrite(path, view * np.uint16(257))
    upload_views(page, paths)
    restore_capture(page)
    filename, restored = download_result(page)
    expected = dpobs.load(device="cpu", precision="exact")(*paths).image.astype(int)
    assert filename == "left_restored_unveil.png"
    assert restored.dtype == np.uint16
    assert np.abs(restored[..., ::-1] - expected).max() <= 1


def test_every_input_change_after_a_run_clears_the_result(page, view_paths):
    upload_views(page, view_paths)
    page.locator("summary").click()
    for change_input in (
        lambda: page.locator("#metadata").select_option("none"),
        lambda: page.locator("#axis").select_option("x"),
        lambda: upload_files(page, image=view_paths[0]),
        lambda: click_button(page, "Remove the color image"),
        lambda: upload_files(page, right=view_paths[1]),
        lambda: page.locator("#model").select_option(OTHER_MODEL),
        lambda: page.locator("#swap").check(),
        lambda: page.locator("#baseline").select_option("unveil"),
    ):
        restore_capture(page)
        change_input()
        assert_no_result(page)


def test_click_during_a_run_supersedes_that_run(page, view_paths):
    upload_views(page, view_paths)
    with block_action("restore") as wait_until_started:
        click_button(page, "Remove obstructions")
        wait_until_started()
        page.locator("#model").select_option(OTHER_MODEL)
        click_button(page, "Remove obstructions")
        expect(page.locator("#restore-status")).to_have_text(f"Restoring with {OTHER_MODEL}…")
    assert download_result(page)[0] == f"fence_left_restored_{OTHER_MODEL}.png"
    expect(page.locator("#after-caption")).to_have_text(f"Restored with {OTHER_MODEL}")


def test_file_change_during_a_run_discards_its_result(page, view_paths, clean_view_paths):
    upload_views(page, view_paths)
    with block_action("restore") as wait_until_started:
        click_button(page, "Remove obstructions")
        wait_until_started()
        upload_views(page, clean_view_paths)
    # The server runs requests in order, so the new preview arrives after the discarded run has finished.
    expect(page.locator("#restore-status")).to_contain_text("Not restored yet")
    assert_no_result(page)


def test_two_models_are_compared_with_the_divider(page, view_paths):
    upload_views(page, view_paths)
    page.locator("#baseline").select_option(OTHER_MODEL)
    restore_capture(page)
    expect(page.locator(".captions span")).to_have_text([f"Restored with {OTHER_MODEL}", "Restored with unveil"])
    (right_name, right_image), (left_name, left_image) = (download_result(page, index) for index in range(2))
    assert (left_name, right_name) == (f"fence_left_restored_{OTHER_MODEL}.png", "fence_left_restored_unveil.png")

    click_button(page, "100%")
    box = page.locator("#frame").bounding_box()
    center_y = box["y"] + box["height"] / 2
    drag_mouse(page, (box["x"] + 100, center_y), (box["x"] + 50, center_y))
    screenshot = cv2.imdecode(np.frombuffer(page.screenshot(clip=box), np.uint8), cv2.IMREAD_COLOR)
    for region, expected in ((np.s_[:, :30], left_image), (np.s_[:, 70:], right_image)):
        assert not np.array_equal(left_image[region], right_image[region])
        assert np.array_equal(screenshot[region], expected[region])


def test_strength_and_brush_limit_the_correction(page, view_paths):
    before = compute_mean_view(view_paths)
    upload_views(page, view_paths)
    restore_capture(page)
    full_change = download_result(page)[1] - before

    click_button(page, "Protect a region")
    page.locator("#brush-size").fill("120")
    box = page.locator("#canvas").bounding_box()
    scale = box["width"] / 200
    drag_mouse(page, *((box["x"] + x * scale, box["y"] + 30 * scale) for x in (20, 180)))
    assert_no_result(page)
    page.locator("#strength").fill("0.5")  # releasing this slider restores
    change = download_result(page)[1] - before
    assert np.abs(full_change[15:45, 20:180]).max() > 20
    assert np.abs(change[15:45, 20:180]).max() <= 0.5
    assert np.abs(change[55:] - full_change[55:] / 2).max() <= 1

    click_button(page, "Undo stroke")
    assert_no_result(page)
    expect(page.locator("#strokes polyline")).to_have_count(0)


def test_zoom_shows_one_image_pixel_per_screen_pixel_and_pans(page, tmp_path):
    cv2.imwrite(str(tmp_path / "wide.png"), np.zeros((100, 2400), np.uint8))
    upload_files(page, left=tmp_path / "wide.png")
    image = page.locator("#before")
    expect(image).to_have_js_property("naturalWidth", 2400)
    assert image.bounding_box()["width"] < VIEWPORT["width"]
    click_button(page, "100%")
    box = image.bounding_box()
    assert (box["width"], box["height"]) == (2400, 100)
    drag_mouse(page, (700, box["y"] + 50), (600, box["y"] + 50))
    assert image.bounding_box()["x"] == box["x"] - 100


def test_messages_of_dpobs_restore_are_shown(page, view_paths, clean_view_paths):
    upload_views(page, clean_view_paths)
    restore_capture(page)
    expect(page.locator("#results .warning")).to_contain_text("no obstruction was found")

    upload_files(page, right=view_paths[1])
    expect(page.locator("#restore-status")).to_contain_text(
        "left view clean_left.png and right view fence_right.png show different scenes"
    )

    upload_views(page, view_paths[::-1])
    restore_capture(page)
    expect(page.locator("#results .warning")).to_contain_text("the other view order finds an obstruction")
    click_button(page, "Swap the views and restore")
    expect(page.locator("#results .message:not(.warning)")).to_contain_text("of the pixels changed")
    expect(page.locator("#swap")).to_be_checked()


def test_swap_decoding_and_strokes_do_not_carry_over_to_the_next_upload(page, view_paths):
    upload_views(page, view_paths)
    page.locator("#swap").check()
    page.locator("summary").click()
    page.locator("#axis").select_option("x")
    expect(page.locator("summary")).to_contain_text("axis=x")
    click_button(page, "Protect a region")
    page.locator("#canvas").click()
    expect(page.locator("#strokes polyline")).to_have_count(1)

    upload_files(page, left=view_paths[0])
    expect(page.locator("#swap")).not_to_be_checked()
    expect(page.locator("#axis")).to_have_value("")
    expect(page.locator("#strokes polyline")).to_have_count(0)


def test_error_is_plain_text_and_is_cleared_by_the_next_input(page, view_paths):
    status = page.locator("#restore-status")
    upload_files(page, left={"name": "&amp; notes.png", "mimeType": "image/png", "buffer": b"plain text"})
    expect(status).to_contain_text("Error: left view &amp; notes.png: not an image")
    upload_files(page, left=view_paths[0])
    click_button(page, "Remove obstructions")
    expect(status).to_contain_text("Error: no right view")
    upload_files(page, right=view_paths[1])
    assert page.locator(".error").count() == 0
    restore_capture(page)
    expect(status).to_be_hidden()


def test_sample_is_deselected_by_an_upload_and_can_be_selected_again(page, view_paths):
    selected_samples = page.locator("#samples [aria-pressed=true]")
    with block_action("render_preset") as wait_until_started:
        click_button(page, "Dirt")
        wait_until_started()
        expect(selected_samples).to_have_text("Dirt")
        upload_files(page, left=view_paths[0])
        expect(selected_samples).to_have_count(0)
    expect(page.locator("#restore-status")).to_contain_text("Not restored yet")
    expect(page.locator("#left .filename")).to_have_text("fence_left.png")

    click_button(page, "Dirt")
    assert download_result(page)[1].shape == (400, 600, 3)
    upload_files(page, left=view_paths[0])
    expect(selected_samples).to_have_count(0)
    expect(page.locator(".filled")).to_have_count(1)


def test_typed_distance_is_restored_before_its_preview_arrives(page, photos):
    status = page.locator("#obstruct-status")
    page.get_by_role("tab", name="Obstruct a photo").click()
    upload_files(page, photo=photos / "photo 0.png")
    expect(status).to_have_text("Raindrops at 0.17 m, rendered at 160×120")
    with block_action("obstruct_photo") as wait_until_started:
        page.locator("#distance").clear()
        for character in "0.25":
            page.keyboard.press(character)
            assert page.locator(".error, #combined[src]").count() == 0
        wait_until_started()
        click_button(page, "Restore this capture")
    filename, restored = download_result(page)
    assert (filename, restored.shape) == ("photo 0_raindrops_left_restored_unveil.png", (120, 160, 3))
    expect(page.locator("#capture-description")).to_contain_text("Raindrops at 0.25 m")

    # Later previews cannot evict the download, since the page holds it.
    page.get_by_role("tab", name="Obstruct a photo").click()
    page.locator("#distance").fill("0")
    expect(status).to_have_text("Distance in meters: enter a number from 0.04 to 0.5")
    page.locator("#distance-slider").fill("0.3")
    expect(status).to_contain_text("at 0.3 m")
    page.get_by_role("tab", name="Restore").click()
    expect(page.locator("#results a")).to_have_attribute("href", re.compile("^blob:"))
    assert np.array_equal(download_result(page)[1], restored)


def test_labels_and_main_button_stay_visible_with_long_file_names(page, view_paths, tmp_path):
    paths = [shutil.copy(path, tmp_path / f"{'IMG_20270108_' * 15}{Path(path).name}") for path in view_paths]
    upload_views(page, paths)
    restore_capture(page)
    expect(page.locator("#left .label, #right .label")).to_have_text(["Left view", "Right view"])
    expect(page.locator("#left .tail, #right .tail")).to_have_text(
        [re.compile("_left.png$"), re.compile("_right.png$")]
    )
    form_box = page.locator("#restore-form").bounding_box()
    tail_box = page.locator("#right .tail").bounding_box()
    assert tail_box["x"] + tail_box["width"] < form_box["x"] + form_box["width"]
    assert page.evaluate("scrollY") == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT["width"]
    for selector in ("h1", "#restore .primary", "#results a"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)


def test_text_contrast_is_at_least_4_5_in_both_themes(page, view_paths):
    script = Path(__file__).with_name("contrast.js").read_text("utf-8")
    ratios = {"light": [], "dark": []}

    def measure_contrast():
        for theme, theme_ratios in ratios.items():
            page.emulate_media(color_scheme=theme)
            theme_ratios += page.evaluate(script)

    page.locator("summary").click()
    click_button(page, "Remove obstructions")
    expect(page.locator("#restore-status.error")).to_be_visible()
    measure_contrast()
    upload_views(page, view_paths[::-1])
    restore_capture(page)
    expect(page.locator("#results .warning")).to_be_visible()
    measure_contrast()
    page.get_by_role("tab", name="Obstruct a photo").click()
    measure_contrast()

    assert ratios["light"] != ratios["dark"]
    for theme, theme_ratios in ratios.items():
        print(f"lowest contrast in the {theme} theme: {min(theme_ratios)}")
        assert min(theme_ratios)[0] >= 4.5
