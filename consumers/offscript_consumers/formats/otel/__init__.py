"""OpenTelemetry: OTLP in protobuf and JSON, and the conventions for model calls inside it."""
