"""Draw docs/images/run-page.png from a run with a scripted model: `python -m tests.page.picture`."""

import io
import tempfile

from PIL import Image

from tests.page import sample
from tests.page.browser import chromium
from tests.support.cluster import ROOT, Cluster
from tests.support.servers import RedisServer

WIDTH = 720


def main():
    settings = {**sample.SETTINGS, "limits": {**sample.SETTINGS["limits"], "requests_per_second": 2}}
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis, chromium() as browser:
        with Cluster(redis.url, folder, settings) as cluster:
            cluster.start_worker()
            cluster.run(sample.GOAL, id="scripted-example", files=sample.FILES, script=sample.script(pace=1))
            cluster.command("report", "scripted-example", "--html", "run.html", check=True)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto((cluster.folder / "run.html").as_uri())
        top, bottom = (round(page.locator(name).bounding_box()["y"]) - 20 for name in ("#plan", "#cost"))
        picture = Image.new("RGB", (2 * WIDTH, bottom - top))
        for left, start, scheme in ((0, 0, "light"), (WIDTH, top, "dark")):
            page.emulate_media(color_scheme=scheme)
            shot = page.screenshot(full_page=True, clip={"x": 0, "y": start, "width": WIDTH, "height": picture.height})
            picture.paste(Image.open(io.BytesIO(shot)), (left, 0))
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(ROOT / "docs/images/run-page.png", optimize=True)


if __name__ == "__main__":
    main()
