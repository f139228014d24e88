apiVersion: v2
name: offsetwatch
description: Tells you when a Kafka consumer loses or replays records, which ones, and why
type: application
version: 0.1.0
appVersion: 0.1.0
# The first with native sidecars.
kubeVersion: ">=1.29.0-0"
keywords: [kafka, offsets, monitoring, sidecar]
