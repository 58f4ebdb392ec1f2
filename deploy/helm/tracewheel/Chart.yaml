apiVersion: v2
name: tracewheel
description: Make a deployed LLM agent learn from its own traffic.
type: application
version: 0.1.0
appVersion: "0.1.0"
# The sidecar is an init container that keeps running.
kubeVersion: ">=1.29.0-0"
