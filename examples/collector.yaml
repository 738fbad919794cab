# An OpenTelemetry Collector between gputap and the back ends: otelcol --config examples/collector.yaml
# Prometheus must take OTLP (--web.enable-otlp-receiver) and native histograms. For Mimir, end its endpoint in /otlp.
# The defaults of the variables need release 0.110 or later.

receivers:
  otlp:
    protocols:
      http:
        endpoint: localhost:4318
      grpc:
        endpoint: localhost:4317

processors:
  batch: {}

exporters:
  otlphttp/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://localhost:9090}/api/v1/otlp
  otlphttp/traces:
    endpoint: ${env:TRACES_URL:-http://localhost:14318}
  otlphttp/logs:
    endpoint: ${env:LOGS_URL:-http://localhost:3100/otlp}

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/prometheus]
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/traces]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/logs]
