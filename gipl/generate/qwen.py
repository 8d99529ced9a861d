"""Qwen-Image through Alibaba Model Studio's HTTP API. Each image costs money, so none is asked for twice."""

import base64
import io
import json
import os
import re
from typing import Any

import httpx
import PIL.Image
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from gipl.data.images import load_image
from gipl.data.records import Images
from gipl.errors import UserError
from gipl.generate.base import GeneratedImage, Generator, NoImage, size_like
from gipl.store.generated import GenerationRequest
from gipl.terminal import say

KEY = "DASHSCOPE_API_KEY"
ROUTE = "/services/aigc/multimodal-generation/generation"
SECONDS = 300  # for an answer
ATTEMPTS, FIRST_WAIT, MAX_WAIT = 8, 2, 60  # rate limits clear within about a minute
MAX_BYTES, MAX_PIXELS = 50_000_000, 4096**2
MODERATION = ("DataInspectionFailed", "IPInfringementSuspect")
KEPT = "The images bought so far are kept, and the same command goes on from them."


class TransientError(Exception):
    """A fault that a later attempt may not meet."""


class LinkExpired(Exception):
    pass


class Qwen(Generator):
    def __init__(self, model: str, size: int, url: str, max_images: int) -> None:
        self.model, self.size, self.max_images = model, size, max_images
        self.charged = 0  # the requests of this command that were, or may have been, billed
        self.api = httpx.URL(url.rstrip("/") + ROUTE)
        self.key = os.environ.get(KEY, "").strip()

    def prepare(self) -> None:
        if not re.fullmatch(r"[!-~]+", self.key):
            raise UserError(
                f"generator=qwen needs your Model Studio key in {KEY}. Export it, or use generator=compose."
            )

    def make(self, request: GenerationRequest, support: Images) -> GeneratedImage:
        for _ in range(2):
            link = request.record.link or self._with_retries(self._buy, request)
            try:
                return GeneratedImage(self._with_retries(self._download, link))
            except LinkExpired:  # a link lasts a day
                request.update(link=None)
        raise UserError(f"The links in the replies of {self.api.host} lead to no image. Try again later. {KEPT}")

    def _with_retries(self, attempt: Any, argument: object) -> Any:
        def announce(state: RetryCallState) -> None:
            assert state.outcome is not None
            say(f"{state.outcome.exception()}. Trying again in {state.upcoming_sleep:.0f} s.", "dim")

        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_exponential(FIRST_WAIT, MAX_WAIT),
            before_sleep=announce,
            reraise=True,
        )
        try:
            return retrying(attempt, argument)
        except TransientError as fault:
            raise UserError(f"{fault}, {ATTEMPTS} times. Check the network, or try later. {KEPT}") from None

    def _buy(self, request: GenerationRequest) -> str:
        if self.charged >= self.max_images:
            raise UserError(
                f"With the requests that failed and may be billed, this command has reached generator.max_images="
                f"{self.max_images}. {KEPT}"
            )
        try:  # httpx follows no redirect, so the key goes to this host alone
            headers = {"Authorization": f"Bearer {self.key}"}
            response = httpx.post(self.api, json=self._body(request), headers=headers, timeout=SECONDS)
        except httpx.HTTPError as error:
            self.charged += not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise TransientError(f"{self.api.host} did not answer ({type(error).__name__})") from None
        reply = self._reply(response)
        if not response.is_success:
            raise self._refusal(response.status_code, reply)
        self.charged += 1
        request.update(request_id=str(reply.get("request_id")), model=self.model)
        try:
            link = next(
                str(part["image"]) for part in reply["output"]["choices"][0]["message"]["content"] if "image" in part
            )
        except (LookupError, TypeError, StopIteration):
            raise NoImage("the reply held no image") from None
        request.update(link=link)
        return link

    def _body(self, request: GenerationRequest) -> dict[str, Any]:
        picture, upload = load_image(request.source), io.BytesIO()
        size = size_like(request.source, self.size)
        picture.resize(size).save(upload, "JPEG", quality=95)  # only the pixels: a photo's place and time stay here
        content = [
            {"image": "data:image/jpeg;base64," + base64.b64encode(upload.getvalue()).decode()},
            {"text": request.prompt},
        ]
        fixed = {"n": 1, "watermark": False, "prompt_extend": False}  # or the service rewrites the prompt
        return {
            "model": self.model,
            "input": {"messages": [{"role": "user", "content": content}]},
            "parameters": {**fixed, "size": "{}*{}".format(*size), "seed": request.seed},
        }

    def _reply(self, response: httpx.Response) -> dict[str, Any]:
        try:
            reply = json.loads(response.text.replace(self.key, "***"))  # an error may quote it
        except ValueError:
            return {}
        return reply if isinstance(reply, dict) else {}

    def _refusal(self, status: int, reply: dict[str, Any]) -> Exception:
        code = str(reply.get("code", ""))
        said = f"{self.api.host} answered {status} {code[:60]}".strip()
        if code in MODERATION:
            return NoImage("refused by moderation")
        if status == 401:
            return UserError(f"{said}. Check {KEY}. A key works in one region only, which generator.url names.")
        if code == "Arrearage":
            return UserError(f"{said}: the account's balance is empty. Top it up. {KEPT}")
        if status in (408, 429) or status >= 500:
            return TransientError(said)
        message = str(reply.get("message", ""))[:300]
        return UserError(f"{said}: {message} Check generator.model, generator.size and generator.url. {KEPT}")

    def _download(self, link: str) -> PIL.Image.Image:
        content = io.BytesIO()
        try:
            address = httpx.URL(link)
            if address.scheme != "https" and address.netloc != self.api.netloc:
                raise NoImage("the reply's link was not https")
            with httpx.stream("GET", address, timeout=SECONDS) as response:
                if response.status_code == 429 or response.is_server_error:
                    raise TransientError(f"{address.host} answered {response.status_code}")
                if not response.is_success:
                    raise LinkExpired
                for chunk in response.iter_bytes():
                    if content.write(chunk) and content.tell() > MAX_BYTES:
                        raise NoImage("the reply was too large")
        except httpx.InvalidURL:
            raise NoImage("the reply's link was not https") from None
        except httpx.HTTPError as error:
            raise TransientError(f"The download failed ({type(error).__name__})") from None
        try:
            picture = PIL.Image.open(content, formats=("PNG", "JPEG", "WEBP"))
            if picture.width * picture.height > MAX_PIXELS:
                raise NoImage("the reply was too large")
            return picture.convert("RGB")
        except (OSError, ValueError, SyntaxError):
            raise NoImage("the reply was not an image") from None
