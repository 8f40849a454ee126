"""Tests cmake/download-model.cmake against small servers on 127.0.0.1: resuming, and who gets the token."""

import hashlib
import os
import random
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "cmake" / "download-model.cmake"
WEIGHTS = random.Random(1).randbytes(300_000)
TOKEN = "hf_madeUpForThisTest"
BEARER = f"Bearer {TOKEN}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        hub = self.server
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        hub.starts.append(start)
        hub.tokens.append(self.headers.get("Authorization"))
        allowance = hub.allowances.pop(0) if hub.allowances else len(WEIGHTS)
        if hub.tokens[-1] in hub.refused or allowance == 0:
            return self.send_error(401 if allowance else 503)
        if hub.redirect and not self.path.endswith("/moved"):
            self.send_response(302)
            self.send_header("Location", f"{hub.redirect}/moved")
            return self.end_headers()
        start = start if hub.ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(WEIGHTS) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}")
        self.end_headers()
        self.wfile.write(WEIGHTS[start : start + allowance])

    def log_message(self, *_: object) -> None:
        pass


class Hub(ThreadingHTTPServer):
    """Serves WEIGHTS under any path. Each request sends at most the next of `allowances` bytes, and fails at 0."""

    def __init__(
        self,
        allowances: Sequence[int] = (),
        ranges: bool = True,
        redirect: str = "",
        refused: Sequence[str | None] = (),
    ) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.allowances, self.ranges, self.redirect, self.refused = list(allowances), ranges, redirect, refused
        self.starts, self.tokens = [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class Download(unittest.TestCase):
    def setUp(self) -> None:
        self.cache = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def hub(self, **settings: object) -> Hub:
        hub = self.enterContext(Hub(**settings))
        self.addCleanup(hub.shutdown)
        return hub

    def download(self, endpoint: str, passes: bool = True, **environment: str) -> str:
        """Returns what the script printed."""
        files = f"sub/weights;{len(WEIGHTS)};{hashlib.sha256(WEIGHTS).hexdigest()}"
        run = subprocess.run(
            ["cmake", "-DNAME=tiny", "-DREPOSITORY=maker/tiny", "-DREVISION=abc", f"-DFILES={files}", "-P", SCRIPT],
            env={"PATH": os.environ["PATH"], "GATEFOLD_CACHE": self.cache, "HF_ENDPOINT": endpoint, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(run.returncode == 0, passes, run.stdout)
        self.assertNotIn(TOKEN, run.stdout)
        if passes:
            (file,) = (self.cache / "tiny-abc" / "sub").iterdir()
            self.assertEqual((file.name, file.read_bytes()), ("weights", WEIGHTS))
            file.unlink()
        return run.stdout

    def test_resumes_through_a_redirect_and_after_an_error(self) -> None:
        store = self.hub(allowances=[100_000, 0, 50_000])
        self.download(self.hub(redirect=store.url).url)
        self.assertEqual(store.starts, [0, 100_000, 100_000, 150_000])

    def test_resumes_in_the_next_run(self) -> None:
        self.assertIn("did not serve", self.download(self.hub(allowances=[70_000, 0, 0, 0]).url, passes=False))
        hub = self.hub()
        self.download(hub.url)
        self.assertEqual(hub.starts, [70_000])

    def test_a_server_may_ignore_ranges(self) -> None:
        hub = self.hub(allowances=[100_000, 50_000, 200_000], ranges=False)
        self.download(hub.url)
        self.assertEqual(hub.starts, [0, 100_000, 100_000, 200_000])

    def test_the_token_follows_a_redirect_within_the_hub_alone(self) -> None:
        store = self.hub(allowances=[100_000])
        hub = self.hub(redirect=store.url, refused=[None])
        self.download(hub.url, HF_TOKEN=f"{TOKEN}\n")
        self.assertEqual((hub.tokens, store.tokens), ([BEARER, BEARER], [None, None]))
        hub.redirect = hub.url
        self.download(hub.url, HF_TOKEN=TOKEN)

    def test_a_mirror_gets_the_token_only_by_name(self) -> None:
        # As a proxy, our server answers for any name, which so is never looked up.
        mirror = self.hub(refused=[None])
        settings = {"HF_TOKEN": TOKEN, "http_proxy": mirror.url}
        for url in ["http://mirror.invalid", "http://127.0.0.1.invalid"]:
            self.assertIn("HF_TOKEN_ENDPOINT", self.download(url, passes=False, **settings))
        self.download(url, passes=False, HF_TOKEN_ENDPOINT="http://other.invalid", **settings)
        self.download(url, HF_TOKEN_ENDPOINT=f"{url}/", **settings)
        self.assertEqual(mirror.tokens, [None, None, None, BEARER])

    def test_the_token_for_this_machine_passes_no_proxy(self) -> None:
        hub, proxy = self.hub(), self.hub()
        self.download(hub.url, HF_TOKEN=TOKEN, http_proxy=proxy.url)
        self.assertEqual((hub.tokens, proxy.tokens), ([BEARER], []))

    def test_a_bad_token_is_not_shown_and_withholds_no_public_file(self) -> None:
        self.download(self.hub(refused=[BEARER]).url, HF_TOKEN=TOKEN)
        hub = self.hub(refused=[BEARER, None])
        self.assertIn("HF_TOKEN was sent", self.download(hub.url, passes=False, HF_TOKEN=TOKEN))
        self.assertIn("HF_TOKEN holds", self.download(hub.url, passes=False, HF_TOKEN=f"{TOKEN}\nHost: other"))


if __name__ == "__main__":
    unittest.main()
