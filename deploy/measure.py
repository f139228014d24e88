"""Measures the CPU and memory behind the manifests' requests and limits, on real Kafka.

usage, as root: unshare --net python3 deploy/measure.py BINARY
docs/performance.md has the method.
"""

import http.client
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

LAB = Path(__file__).resolve().parent.parent / "lab" / "run"
PLAINTEXT, TLS, CONTROLLER = "127.0.0.1:9092", "localhost:9093", "127.0.0.1:9094"
PROXY, ADMIN = "127.0.0.1:19092", "127.0.0.1:9640"
RECORD_BYTES = 1000
WINDOW_SECONDS = 10
PATIENCE_SECONDS = 120
# Name, consumers, partitions, records a second, and records in the backlog.
SHAPES = [("sidecar", 1, 12, 1000, 200_000), ("hop", 50, 50, 200, 20_000)]

Process = subprocess.Popen[str]


@contextmanager
def running(command: str, stdout: int = subprocess.DEVNULL) -> Iterator[Process]:
    with subprocess.Popen(
        command.split(), stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run(command: str, commands: str = "") -> str:
    return subprocess.run(
        command.split(), input=commands, capture_output=True, text=True, check=True
    ).stdout


def admin(commands: list[str]) -> None:
    answers = run(f"{LAB} admin {PLAINTEXT}", "".join(f"{each}\n" for each in commands))
    if "failed" in answers:
        sys.exit(answers)


def producer(topic: str, rate: int, records: int) -> str:
    return (
        f"{LAB} tool ProducerPerformance --topic {topic} --throughput {rate} "
        f"--num-records {records} --record-size {RECORD_BYTES} --bootstrap-server {PLAINTEXT}"
    )


def scrape() -> str:
    connection = http.client.HTTPConnection(ADMIN, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    except ConnectionRefusedError:
        return ""
    finally:
        connection.close()


def await_metric(name: str, series: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while scrape().count(f"\n{name}") < series:
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {series} of {name}")
        time.sleep(0.5)


def cpu_seconds(proxy: Process) -> float:
    threads = Path(f"/proc/{proxy.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def relayed_bytes() -> float:
    lines = scrape().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("offsetwatch_bytes"))


@contextmanager
def row(proxy: Process, title: str) -> Iterator[None]:
    """Prints what the proxy used during the block, with the one scrape that ends it."""
    relayed, cpu, started = relayed_bytes(), cpu_seconds(proxy), time.monotonic()
    yield
    relayed = relayed_bytes() - relayed
    cpu, seconds = cpu_seconds(proxy) - cpu, time.monotonic() - started
    peak_kib = int(Path(f"/proc/{proxy.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    figures = f"{relayed / 1e6 / seconds:.1f} | {cpu / seconds * 1000:.0f}m | {peak_kib / 1024:.0f}"
    print(f"| {title} | {figures} |", flush=True)


def measure(binary: str, link: str, flags: str, shape: tuple[str, int, int, int, int]) -> None:
    name, consumers, partitions, rate, _ = shape
    topic, title = f"{name}-{link}", f"{name} | {link}"
    admin([f"create {topic} {partitions}"])
    kcat = f"kcat -q -b {PROXY} -X auto.offset.reset=earliest -f ."
    with running(f"{binary} run {flags}") as proxy:
        await_metric("process_resident_memory_bytes", 1)
        with ExitStack() as readers:
            for n in range(consumers):
                readers.enter_context(running(f"{kcat} -X client.id=c{n} -G {topic}-{n} {topic}"))
            await_metric("offsetwatch_fetch_offset{", consumers * partitions)
            with row(proxy, f"{title} | idle"):
                time.sleep(WINDOW_SECONDS)
            with running(producer(topic, rate, rate * PATIENCE_SECONDS)):
                await_metric("offsetwatch_committed_offset{", consumers)
                with row(proxy, f"{title} | steady"):
                    time.sleep(WINDOW_SECONDS)
        with row(proxy, f"{title} | catching up"), ExitStack() as readers:
            commands = (
                f"{kcat} -e -X client.id=b{n} -G {topic}-backlog-{n} {name}"
                for n in range(consumers)
            )
            for reader in [readers.enter_context(running(command)) for command in commands]:
                if reader.wait(PATIENCE_SECONDS):
                    sys.exit("kcat failed")


def start_kafka(stack: ExitStack, work: str) -> None:
    new_key = "openssl req -x509 -newkey rsa:2048 -nodes -days 1"
    run(f"{new_key} -subj /CN=ca -keyout {work}/ca.key -out {work}/ca.pem")
    certificate = run(
        f"{new_key} -subj /CN=kafka -keyout {work}/kafka.pem -CA {work}/ca.pem "
        f"-CAkey {work}/ca.key -addext subjectAltName=DNS:localhost "
        "-addext basicConstraints=CA:FALSE"
    )
    with open(f"{work}/kafka.pem", "a") as keystore:
        keystore.write(certificate)
    listeners = f"PLAINTEXT://{PLAINTEXT},SSL://{TLS}"
    command = (
        f"{LAB} broker 4.4.0 {work}/kafka listeners={listeners},CONTROLLER://{CONTROLLER} "
        f"advertised.listeners={listeners} controller.quorum.voters=1@{CONTROLLER} "
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT "
        f"ssl.keystore.type=PEM ssl.keystore.location={work}/kafka.pem"
    )
    broker = stack.enter_context(running(command, subprocess.PIPE))
    if "ready\n" not in (broker.stdout or []):
        sys.exit("Kafka did not start; run scripts/setup kafka")


def main() -> None:
    # The ports are fixed, so they must not be the host's.
    if len(sys.argv) != 2 or run("ip -oneline address"):
        sys.exit(__doc__)
    run("ip link set lo up")
    with ExitStack() as stack:
        work = stack.enter_context(tempfile.TemporaryDirectory())
        start_kafka(stack, work)
        links = {
            "plaintext": f"--bootstrap {PLAINTEXT}",
            "TLS": f"--bootstrap {TLS} --broker-ca {work}/ca.pem",
        }
        print("| as a | to the broker | load | MB/s | CPU | peak memory, MiB |")
        print("|---|---|---|---|---|---|")
        for shape in SHAPES:
            name, _, partitions, _, backlog = shape
            fill = f"{backlog // partitions} {RECORD_BYTES}"
            admin(
                [f"create {name} {partitions}"]
                + [f"produce {name} {partition} {fill}" for partition in range(partitions)]
            )
            for link, flags in links.items():
                measure(sys.argv[1], link, flags, shape)


if __name__ == "__main__":
    main()
