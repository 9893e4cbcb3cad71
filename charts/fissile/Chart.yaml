apiVersion: v2
name: fissile
description: Runs functions on demand, with Fission's resources, CLI and runtimes
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
