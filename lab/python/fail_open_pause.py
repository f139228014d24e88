"""Measures how long consumers go without a record when a fail-open proxy is killed.

Usage: sudo unshare --net python3 lab/python/fail_open_pause.py BINARY
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from queue import Queue

LAB = str(Path(__file__).parent.parent / "run")
BROKER = "127.0.0.1:9092"
CLIENTS = ["java", "librdkafka", "franz-go"]
ROUNDS = 7
PATIENCE_SECONDS = 120


class Program:
    """A child that ends with the stack, and whose lines are kept with their times."""

    def __init__(self, stack: ExitStack, *command: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        self.lines: Queue[tuple[float, str]] = Queue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        for line in self.process.stdout or []:
            self.lines.put((time.monotonic(), line.rstrip()))

    def wait_for(self, end: str) -> float:
        while True:
            at, line = self.lines.get(timeout=PATIENCE_SECONDS)
            if line.endswith(end):
                return at

    def ask(self, command: str, answer: str) -> None:
        print(command, file=self.process.stdin, flush=True)
        self.wait_for(answer)


def measure(binary: str, stack: ExitStack) -> dict[tuple[str, str], list[float]]:
    settings = [
        f"listeners=PLAINTEXT://{BROKER},OWN://127.0.0.1:9093,CONTROLLER://127.0.0.1:9094",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OWN:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name=OWN",
        "controller.quorum.voters=1@127.0.0.1:9094",
    ]
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    Program(stack, LAB, "broker", "4.4.0", directory, *settings).wait_for("ready")
    admin = Program(stack, LAB, "admin", "127.0.0.1:9093")
    pauses: dict[tuple[str, str], list[float]] = {}
    for topic in (f"round-{number}" for number in range(ROUNDS)):
        admin.ask(f"create {topic} 1", "ok")
        with ExitStack() as own:
            proxy = Program(own, binary, "run", "--transparent", "--intercept-ports", "9092")
            proxy.wait_for(":9640")
            options = [f"bootstrap={BROKER}", f"topic={topic}", "reset=earliest", "commit=auto"]
            readers = {
                it: Program(own, LAB, "consumer", it, f"group={topic}-{it}", *options)
                for it in CLIENTS
            }
            # The resets come once the proxy is gone, and show what any broken connection costs.
            for offset, event in enumerate(["start", "kill -9", "reset"]):
                time.sleep(3)
                began = time.monotonic()
                if event == "kill -9":
                    proxy.process.kill()
                    proxy.process.wait()
                elif event == "reset":
                    subprocess.run(
                        ["ss", "--tcp", "--kill", "sport", "9092"], check=True, capture_output=True
                    )
                admin.ask(f"produce {topic} 0 1", f"ok {offset + 1}")
                for client, reader in readers.items():
                    pauses.setdefault((client, event), []).append(
                        reader.wait_for(f"record 0 {offset}") - began
                    )
    return pauses


def main() -> None:
    if len(sys.argv) != 2 or len(socket.if_nameindex()) > 1:
        sys.exit(__doc__)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with ExitStack() as stack:
        for (client, event), seconds in measure(sys.argv[1], stack).items():
            if event != "start":
                median, longest = statistics.median(seconds), max(seconds)
                print(f"{client}, {event}: median {median:.2f} s, longest {longest:.2f} s")


if __name__ == "__main__":
    main()
