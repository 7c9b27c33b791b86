"""A scripted provider on loopback, with chat completions and the Batch API. It bills what it answers."""

import contextlib
import email
import json
import re
from http.server import BaseHTTPRequestHandler

from tests.support import http_server, send_json

PRICES = {"price.prompt": 1000, "price.generated": 4000}


def items_of(body):
    """The text of each node that a request asks about."""
    return re.findall(r"(?m)^\[\d+\] (.*)", body["messages"][0]["content"])


def is_about_a_group(body):
    return "a line for each" in body["messages"][0]["content"]


def classes_to_write(body):
    """The classes that a request for the guide asks about. Any other request has none."""
    listed = re.search(
        r"(?m)^(?:Describe these classes|These classes are yours to revise):\n((?:- .*\n)+)",
        body["messages"][0]["content"],
    )
    return [line[2:].partition(": ")[0] for line in listed[1].splitlines()] if listed else []


def colours_in(text):
    return [*re.findall(r"It is ([^.]+)", text), "red"][0].replace("plain", "none").split(" and ")


class Provider:
    def __init__(self):
        self.billed = []  # the body of each request that was answered
        self.files, self.batches = {}, {}
        self.confidence = 0.95
        self.fates = []  # of the next batches: how many requests each answers, and the status that it ends with
        self.is_slow = False  # whether batches stay open
        self.loses_response = False  # to the next request that makes a batch
        self.refuses_logprobs = False
        self.interfere = lambda body: None  # It may give a status, a reply and headers in place of the answer.
        self.requests = []  # the body of each ordinary request, answered or not
        self.queue_bytes = None  # the largest batch that it takes

    @property
    def prompts(self):
        return [body["messages"][0]["content"] for body in self.billed]

    @property
    def bill(self):
        return sum(1000 * (len(prompt) // 4) + 4000 * 10 for prompt in self.prompts) / 1e6

    def complete(self, body):
        return self.interfere(body) or self.answer(body)

    def answer(self, body):
        if self.refuses_logprobs and "logprobs" in body:
            return 400, {"error": {"message": "logprobs is not supported"}}
        self.billed.append(body)
        prompt = body["messages"][0]["content"]
        already = "".join(re.findall("these already: .*", prompt))
        items = items_of(body)
        answers = [next((name for name in colours_in(text) if name not in already), "none") for text in items or [""]]
        content = "a thing."
        if "response_format" in body or "Reply with JSON" in prompt:
            content = json.dumps({"answer": answers[0], "confidence": self.confidence})
        elif is_about_a_group(body):
            content = "\n".join(self.lines(items, answers, prompt))
        elif wanted := classes_to_write(body):
            content = "\n".join(self.guide_line(name, "yours to revise" in prompt) for name in wanted)
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 10}
        return 200, {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage}

    def lines(self, items, answers, prompt):
        return [f"{number}: {answer} {self.confidence}" for number, answer in enumerate(answers, 1)]

    def guide_line(self, name, is_revision):
        return (
            f"{name} | People mean more by {name}."
            if is_revision
            else f"{name} | Things that look {name}. | a {name} cap"
        )

    def make_batch(self, file):
        requests = list(map(json.loads, self.files[file].splitlines()))
        if self.queue_bytes and len(self.files[file]) > self.queue_bytes:
            said = f"Enqueued token limit reached for any. Limit: {self.queue_bytes // 4:,} enqueued tokens."
            batch = {"id": f"batch{len(self.batches)}", "input_file_id": file, "status": "failed", "size": 0}
            errors = {"data": [{"code": "token_limit_exceeded", "message": said}]}
            self.batches[batch["id"]] = batch | {"errors": errors}
            return batch
        count, status = self.fates.pop(0) if self.fates else (len(requests), "completed")
        lines = {"output_file_id": [], "error_file_id": []}
        for place, request in enumerate(requests):
            row = {"custom_id": request["custom_id"], "response": None, "error": {"code": "batch_expired"}}
            if place < count:
                code, body, *_ = self.complete(request["body"])
                row |= {"response": {"status_code": code, "body": body}, "error": None}
            elif status == "completed":
                row |= {"response": {"status_code": 500, "body": {"error": {"message": "Oops"}}}, "error": None}
            is_good = row["response"] and row["response"]["status_code"] == 200
            lines["output_file_id" if is_good else "error_file_id"].insert(0, json.dumps(row))
        batch = {"id": f"batch{len(self.batches)}", "input_file_id": file, "status": status, "size": len(requests)}
        batch |= {name: self.store("\n".join(rows)) for name, rows in lines.items() if rows}
        self.batches[batch["id"]] = batch
        return batch

    def store(self, text):
        self.files[name := f"file{len(self.files)}"] = text
        return name


@contextlib.contextmanager
def serving():
    provider = Provider()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("/files"):
                form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
                (text,) = (part.get_payload() for part in form.get_payload() if part.get_filename())
                send_json(self, 200, {"id": provider.store(text)})
            elif self.path.endswith("/batches"):
                batch = provider.make_batch(json.loads(body)["input_file_id"])
                send_json(self, *((502, {}) if provider.loses_response else (200, batch | {"status": "validating"})))
                provider.loses_response = False
            else:
                provider.requests.append(json.loads(body))
                send_json(self, *provider.complete(json.loads(body)))

        def do_GET(self):
            kind, *name = self.path.split("?")[0].split("/")[2:4]
            if kind == "files":
                self.send_response(200)
                self.end_headers()
                self.wfile.write(provider.files[name[0]].encode())
            elif name and not provider.batches[name[0]]:
                send_json(self, 404, {"error": {"message": "No such batch"}})
            elif name:
                send_json(
                    self, 200, provider.batches[name[0]] | ({"status": "in_progress"} if provider.is_slow else {})
                )
            else:
                send_json(self, 200, {"data": list(provider.batches.values()), "has_more": False})

        def do_DELETE(self):
            provider.files[self.path.split("/")[-1]] = ""
            send_json(self, 200, {})

    with http_server(Handler) as address:
        provider.settings = {"llm.backend": "openai", "llm.model": "any", "llm.base_url": f"{address}/v1"}
        provider.with_guide = dict(provider.settings)
        provider.settings["policy.guide"] = False  # Most tests count the requests about nodes.
        yield provider
