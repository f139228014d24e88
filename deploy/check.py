"""Runs offsetwatch as a deployment file would, and checks what the file assumes of it.

usage: check.py BINARY FILE. scripts/check-deploy calls it in a new network namespace.
"""

import http.client
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
IMAGE = f"offsetwatch:{VERSION}"
# The pod's or container's own address, at which a listener on loopback does not answer.
OUTSIDE = "192.0.2.1"
LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 10
TOKEN_VARIABLE = "OFFSETWATCH__ADMIN__TOKEN_FILE"
# As many as a gateway has by default. Brokers beyond its ports go round it.
BROKER_PORTS = 256

Yaml = dict[str, Any]


class Fault(Exception):
    pass


@dataclass
class Command:
    args: list[str]
    env: dict[str, str]

    def is_hub(self) -> bool:
        return self.args[0] == "hub"

    def flag(self, name: str) -> str:
        return flag(self.args, name)


@dataclass
class Deployment:
    proxy: Command
    grace_seconds: int
    # Host, port and path of each request that must get a 200.
    requests: list[tuple[str, int, str]]
    # Where something is sent, so the proxy must listen.
    addresses: list[tuple[str, int]] = field(default_factory=list)
    # A Service's ports, outside which the proxy must not listen.
    service_ports: set[int] | None = None
    # Where a Secret will put the token of the API.
    token_file: str | None = None


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Fault(fault)


def flag(args: list[str], name: str) -> str:
    values = [arg.removeprefix(f"{name}=") for arg in args if arg.startswith(f"{name}=")]
    require(len(values) == 1, f"expected one {name}=VALUE in {args}")
    return values[0]


def bootstrap_of(application: Yaml) -> tuple[str, int]:
    host, port = flag(application["command"], "--bootstrap-server").split(":")
    return host, int(port)


def command_of(container: Yaml) -> Command:
    # What comes from valueFrom is a name, such as the namespace's.
    env = {entry["name"]: entry.get("value", "example") for entry in container.get("env", [])}
    args = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], arg) for arg in container["args"]]
    return Command(args, env)


def read_kubernetes(text: str) -> Deployment:
    resources = {resource["kind"]: resource for resource in yaml.safe_load_all(text)}
    workload = (resources.get("StatefulSet") or resources["Deployment"])["spec"]
    pod, metadata = workload["template"]["spec"], workload["template"]["metadata"]
    containers = {each["name"]: each for each in pod.get("initContainers", []) + pod["containers"]}
    proxy = containers.pop("offsetwatch")
    require(proxy["image"] == IMAGE, f"the image is not {IMAGE}")

    probes = [value["httpGet"] for key, value in proxy.items() if key.endswith("Probe")]
    require(probes, "offsetwatch has no probe")
    requests = [(OUTSIDE, probe["port"], probe["path"]) for probe in probes]
    requests.append((OUTSIDE, int(metadata["annotations"]["prometheus.io/port"]), "/metrics"))
    deployment = Deployment(command_of(proxy), pod["terminationGracePeriodSeconds"], requests)
    deployment.addresses += [(OUTSIDE, port["containerPort"]) for port in proxy["ports"]]

    monitor = yaml.safe_load((ROOT / "deploy/prometheus/podmonitor.yaml").read_text())
    named_ports = {port["name"]: port["containerPort"] for port in proxy["ports"]}
    for endpoint in monitor["spec"]["podMetricsEndpoints"]:
        requests.append((OUTSIDE, named_ports[endpoint["port"]], endpoint["path"]))

    deployment.token_file = deployment.proxy.env[TOKEN_VARIABLE]
    secrets = {each["name"]: each["secret"] for each in pod["volumes"] if "secret" in each}
    mounts = {mount["mountPath"]: mount["name"] for mount in proxy["volumeMounts"]}
    secret = secrets[mounts[str(Path(deployment.token_file).parent)]]
    require(secret.get("optional"), "a missing token would keep the pod from starting")

    if deployment.proxy.is_hub():
        claims = {claim["metadata"]["name"] for claim in workload["volumeClaimTemplates"]}
        kept = [mount["mountPath"] for mount in proxy["volumeMounts"] if mount["name"] in claims]
        state = Path(deployment.proxy.flag("--state-dir"))
        require(any(map(state.is_relative_to, kept)), "--state-dir is on no persistent volume")
    if containers:
        is_sidecar = proxy.get("restartPolicy") == "Always" and "startupProbe" in proxy
        require(is_sidecar, "a sidecar needs restartPolicy Always and a startup probe")
    if "--transparent" in deployment.proxy.args:
        ports = deployment.proxy.flag("--intercept-ports").split(",")
        for name, application in containers.items():
            require(str(bootstrap_of(application)[1]) in ports, f"{name} is not redirected")
    else:
        deployment.addresses += map(bootstrap_of, containers.values())
    if "Service" in resources:
        service = resources["Service"]["spec"]
        may_scale = deployment.proxy.is_hub()
        require(may_scale or workload["replicas"] == 1, "replicas would split clients' connections")
        require(service["selector"].items() <= metadata["labels"].items(), "the Service has no pod")
        deployment.service_ports = {
            port.get("targetPort", port["port"]) for port in service["ports"]
        }
        deployment.addresses += [(OUTSIDE, port) for port in deployment.service_ports]
        if not may_scale:
            first, last = map(int, deployment.proxy.flag("--broker-ports").split("-"))
            require(last - first + 1 >= BROKER_PORTS, f"fewer than {BROKER_PORTS} broker ports")
    return deployment


def read_compose(text: str) -> Deployment:
    services = yaml.safe_load(text)["services"]
    proxy, (host, port) = services["offsetwatch"], bootstrap_of(services["consumer"])
    require(proxy["image"] == IMAGE, f"the image is not {IMAGE}")
    require(host == "offsetwatch", "the consumer goes round the proxy")
    return Deployment(
        Command(proxy["command"], proxy.get("environment", {})),
        int(proxy["stop_grace_period"].removesuffix("s")),
        [(OUTSIDE, int(ports.split(":")[-1]), "/metrics") for ports in proxy["ports"]],
        addresses=[(OUTSIDE, port)],
    )


def read_unit(text: str) -> Deployment:
    def words(key: str) -> list[str]:
        return shlex.split(" ".join(re.findall(f"^{key}=(.*)", text, re.MULTILINE)))

    is_restarted = words("Restart") == ["always"] and not words("RestartPreventExitStatus")
    require(is_restarted, "some exit would keep the clients out for good")
    args = [arg.replace("/etc/offsetwatch/", f"{ROOT}/config/") for arg in words("ExecStart")[1:]]
    return Deployment(
        Command(args, dict(pair.split("=", 1) for pair in words("Environment"))),
        int(words("TimeoutStopSec")[0].removesuffix("s")),
        [(LOOPBACK, 9640, "/readyz")],
    )


def listeners() -> set[tuple[str, int]]:
    """The IPv4 addresses that are listened on. Connecting instead would make the proxy dial."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    addresses = (row[1].split(":") for row in rows if row[3] == "0A")
    return {
        (socket.inet_ntoa(int(host, 16).to_bytes(4, sys.byteorder)), int(port, 16))
        for host, port in addresses
    }


def await_answer(proxy: subprocess.Popen[str], host: str, port: int, path: str) -> None:
    url, deadline = f"http://{host}:{port}{path}", time.monotonic() + PATIENCE_SECONDS
    while True:
        require(proxy.poll() is None, f"offsetwatch exited with status {proxy.returncode}")
        connection = http.client.HTTPConnection(host, port, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", path)
            status = connection.getresponse().status
            return require(status == 200, f"{url} answers {status}")
        except ConnectionRefusedError:
            require(time.monotonic() < deadline, f"nothing listens at {url}")
            time.sleep(0.05)
        finally:
            connection.close()


def status_of_api(token: str) -> int:
    connection = http.client.HTTPConnection(OUTSIDE, 9640, timeout=PATIENCE_SECONDS)
    with closing(connection):
        connection.request("GET", "/api/v1/incidents", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status


def check_token(file: Path) -> None:
    require(status_of_api("right") == 401, "the API is open before there is a token")
    file.parent.mkdir(parents=True)
    file.write_text("right")
    require(status_of_api("wrong") == 401, "the API takes a wrong token")
    require(status_of_api("right") == 200, "the API does not take its token")


def check_running(proxy: subprocess.Popen[str], deployment: Deployment, volume: str) -> None:
    for request in deployment.requests:
        await_answer(proxy, *request)
    if deployment.token_file:
        check_token(Path(volume + deployment.token_file))
    bound = listeners()
    for host, port in deployment.addresses:
        require({(host, port), ("0.0.0.0", port)} & bound, f"nothing listens at {host}:{port}")
    if deployment.service_ports is not None:
        missing = sorted({port for _, port in bound} - deployment.service_ports)
        require(not missing, f"the Service lacks the ports {missing}")


def check(binary: str, deployment: Deployment, volume: str) -> None:
    command = deployment.proxy
    args = [arg.replace("--state-dir=", f"--state-dir={volume}") for arg in command.args]
    token = {TOKEN_VARIABLE: volume + deployment.token_file} if deployment.token_file else {}
    env = command.env | token
    proxy = subprocess.Popen(
        [binary, *args], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        check_running(proxy, deployment, volume)
        proxy.terminate()
        log = proxy.communicate(timeout=PATIENCE_SECONDS)[1]
    except Fault as fault:
        proxy.kill()
        raise Fault(f"{fault}\n{proxy.communicate()[1]}") from None
    finally:
        proxy.kill()

    require(proxy.returncode == 0, f"SIGTERM gave status {proxy.returncode}\n{log}")
    if command.is_hub():
        return
    drain = re.findall(r"stopping once .* or in (\d+)s", log)
    require(drain, f"the log does not give the drain timeout:\n{log}")
    grace = deployment.grace_seconds
    require(grace > int(drain[0]), f"it is killed after {grace}s, but drains for {drain[0]}s")


def main() -> None:
    binary, file = sys.argv[1], Path(sys.argv[2])
    os.umask(0o022)
    readers = {"compose.yaml": read_compose, "offsetwatch.service": read_unit}
    try:
        # A new namespace has no address at all. In any other, this would change a real network.
        is_new = not subprocess.check_output(["ip", "-oneline", "address"])
        require(is_new, "not in a new network namespace; run scripts/check-deploy")
        subprocess.check_call(["ip", "link", "set", "lo", "up"])
        subprocess.check_call(["ip", "address", "add", OUTSIDE, "dev", "lo"])
        with tempfile.TemporaryDirectory() as volume:
            # A transparent sidecar changes its user.
            Path(volume).chmod(0o755)
            check(binary, readers.get(file.name, read_kubernetes)(file.read_text()), volume)
    except Fault as fault:
        sys.exit(f"{file}: {fault}")
    except KeyError as key:
        sys.exit(f"{file}: {key} is missing")
    print(f"ok -- {file} runs")


if __name__ == "__main__":
    main()
