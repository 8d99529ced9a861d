"""A server on loopback that follows Model Studio's documented protocol, and can be told to fail."""

import base64
import io
import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import PIL.Image

KEY = "sk-0123456789abcdef"
ERRORS = {
    "throttled": (429, "Throttling.RateQuota"),
    "broken": (500, "InternalError"),
    "moderated": (400, "DataInspectionFailed"),
    "infringing": (400, "IPInfringementSuspect"),
    "in arrears": (400, "Arrearage"),
    "invalid": (400, "InvalidParameter"),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/api/v1/services/aigc/multimodal-generation/generation"
        if (given := self.headers["Authorization"]) != f"Bearer {KEY}":
            return self.answer(401, {"code": "InvalidApiKey", "message": f"No such key: {given}"})
        [message] = body["input"]["messages"]
        (image, text), parameters = message["content"], body["parameters"]
        assert (message["role"], parameters["prompt_extend"], 0 <= parameters["seed"] < 2**31) == ("user", False, True)
        upload = PIL.Image.open(io.BytesIO(base64.b64decode(image["image"].partition(";base64,")[2])))
        server.asked.append({**parameters, "model": body["model"], "prompt": text["text"], "upload": upload})
        fate = server.script.pop(0) if server.script else "success"
        if not 512**2 <= math.prod(map(int, parameters["size"].split("*"))) <= 2048**2:
            fate = "invalid"
        if callable(fate):
            return fate()
        if fate == "slow":
            return time.sleep(1)
        if fate == "moved":
            return self.answer(307, {}, Location=f"{server.address}/elsewhere")
        if fate in ERRORS:
            return self.answer(ERRORS[fate][0], {"code": ERRORS[fate][1], "message": f"It failed for {given}."})
        server.sold.append(fate)
        content = [{"text": "No."} if fate == "empty" else {"image": f"{server.address}/{len(server.sold) - 1}"}]
        self.answer(
            200, {"request_id": f"r{len(server.sold)}", "output": {"choices": [{"message": {"content": content}}]}}
        )

    def do_GET(self):
        server, number = self.server, int(self.path[1:])
        server.downloads.append(self.headers["Authorization"])
        if (fate := server.sold[number]) in ("expired", "unavailable"):
            return self.answer(403 if fate == "expired" else 503, {})
        self.answer(
            200, b"<html>" if fate == "not an image" else server.pictures[number % len(server.pictures)].read_bytes()
        )

    def answer(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`script` says what happens to the next requests. Its images are `pictures`, in turn."""

    def __init__(self, pictures):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.pictures = f"http://127.0.0.1:{self.server_port}", pictures
        self.script, self.asked, self.sold, self.downloads = [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
