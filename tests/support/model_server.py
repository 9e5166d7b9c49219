"""A real OpenAI-compatible server on loopback, with a very small model."""

import sys
from pathlib import Path

import httpx

from tests.support.processes import Process, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class ModelServer(Process):
    def __init__(self, folder):
        program, port = Path(sys.executable).with_name("transformers"), free_port()
        command = [program, "serve", MODEL, "--host", "127.0.0.1", "--port", port, "--dtype", "float32"]
        super().__init__(command, folder / "server.log", port)

    def is_ready(self):
        return httpx.get(f"{self.url}/health").is_success
