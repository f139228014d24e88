"""Writes the plain manifests from the chart, and the chart's list of settings from the example.

usage: generate.py [--check]. scripts/generate-deploy calls it with helm on the PATH.
"""

import difflib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parent.parent
CHART = "deploy/helm/offsetwatch"
# The chart makes a bare Service name fit for any namespace. These manifests have no namespace.
NAMESPACE = "generated"

HUB = """\
# The hub: reads the sidecars' journal, and polls every group. docs/deployment.md says how to
# create the topic. Without the two journal arguments it only polls.
"""
HOP = "# One gateway for many applications, which bootstrap at offsetwatch.NAMESPACE.svc:19092.\n"
GATEWAY = """\
# A sidecar in gateway mode: no privileges, and the application bootstraps at 127.0.0.1:19092.
"""
TRANSPARENT = """\
# A sidecar in transparent mode: the application keeps its addresses, and the namespace must allow
# NET_ADMIN. --intercept-ports must cover the bootstrap port and each that a broker advertises.
# While the sidecar is down the application goes direct, unless the sidecar adds TLS.
"""
WORKLOAD = """\
# Needs Kubernetes 1.29 or newer. Without the hub of hub.yaml, remove the two journal arguments.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: billing}
  template:
    metadata:
      labels: {app.kubernetes.io/name: billing}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9640"
    spec:
      # Longer than proxy.drain_timeout. The application's own shutdown counts against it too.
      terminationGracePeriodSeconds: 35
      securityContext:
        seccompProfile: {type: RuntimeDefault}
SIDECAR
      containers:
        # Stands in for your application.
        - name: billing
          image: apache/kafka:4.4.0
          command:
            - /opt/kafka/bin/kafka-console-consumer.sh
            - --bootstrap-server=BOOTSTRAP
            - --topic=orders
            - --group=billing
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
"""


def render(template: str, values: str) -> str:
    values += ",bootstrap=kafka:9092,tokenSecret=offsetwatch-token"
    command = ["helm", "template", "offsetwatch", CHART, "--namespace", NAMESPACE, "--set", values]
    command += ["--show-only", f"templates/{template}"]
    text = subprocess.check_output(command, cwd=ROOT, text=True).replace(f".{NAMESPACE}.svc", "")
    return re.sub(r"^(# Source: .*)?\n", "", text, flags=re.MULTILINE).removeprefix("---\n")


def workload(mode: str, bootstrap: str) -> str:
    values = "injection.enabled=true,injection.tokenSecret=offsetwatch-token"
    patch: str = yaml.safe_load(render("sidecar-patches.yaml", values))["data"][mode]
    sidecar = patch.split("\n    spec:\n")[1].rstrip()
    return WORKLOAD.replace("SIDECAR", sidecar).replace("BOOTSTRAP", bootstrap)


def form_of(example: object) -> str:
    """In the words of the chart's offsetwatch.checkSetting."""
    match example:
        case bool():
            return "true or false"
        case int():
            return "a number above 0"
        case str() if re.fullmatch(r"\d+(ms|s|m|h|d)", example):
            return "a duration such as 30s"
        case str() if re.fullmatch(r"\d+[KMG]iB", example):
            return "a size such as 256MiB"
        case _:
            return "a value"


def settings() -> str:
    """A test of the crate makes sure that the example has every key."""
    example = (ROOT / "config/offsetwatch.toml").read_text()
    sections = tomllib.loads(re.sub(r"^#(?=\S)", "", example, flags=re.MULTILINE))
    forms = {
        f"{name}.{key}": form_of(value)
        for name, section in sections.items()
        for table in (section if isinstance(section, list) else [section])
        if isinstance(table, dict)
        for key, value in table.items()
    }
    return yaml.safe_dump(forms)


def files() -> dict[str, str]:
    manifests = {
        "hub": HUB + render("hub.yaml", "journal.enabled=true"),
        "shared-hop": HOP + render("hop.yaml", "hop.enabled=true"),
        "sidecar-gateway": GATEWAY + workload("gateway", "127.0.0.1:19092"),
        "sidecar-transparent": TRANSPARENT + workload("transparent", "kafka:9092"),
    }
    origin = "# Written by scripts/generate-deploy from {}.\n"
    return {
        f"{CHART}/files/settings.yaml": origin.format("config/offsetwatch.toml") + settings(),
        **{
            f"deploy/kubernetes/{name}.yaml": origin.format(CHART) + text
            for name, text in manifests.items()
        },
    }


def main() -> None:
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit("usage: scripts/generate-deploy [--check]")
    for name, text in files().items():
        path = ROOT / name
        if not sys.argv[1:]:
            path.write_text(text)
        elif (found := path.read_text()) != text:
            changes = difflib.unified_diff(found.splitlines(True), text.splitlines(True), name)
            sys.exit(f"{''.join(changes)}{name} is out of date; run scripts/generate-deploy")


if __name__ == "__main__":
    main()
