image:
  # Build it from the Dockerfile and push it to your registry. There is no default.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Left to KEDA when autoscaling is enabled.
replicas: 2
# An upgrade may migrate the database, which old copies must not write to afterwards.
strategy: {type: Recreate}

# Any key of docs/settings.md but the secrets, such as kafka, topic, output_topic, public_url and grafana_url.
settings: {}

# A Secret of your own, with OFFSCRIPT_DATABASE and OFFSCRIPT_{INGEST,READ,ADMIN}_TOKEN as its keys,
# and OFFSCRIPT_WEBHOOK_{URL,SECRET} for a webhook.
existingSecret: ""
# Or have the chart make one. The database must be PostgreSQL.
secrets:
  database: ""
  ingestToken: ""
  readToken: ""
  adminToken: ""
  kafkaPassword: ""
  # See docs/events.md. The address is here because it may hold a token.
  webhookUrl: ""
  webhookSecret: ""

# For an IAM role on EKS, as Amazon MSK needs.
serviceAccount:
  create: false
  # Without create, an account of your own. With it, the Deployment's name if empty.
  name: ""
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# /readyz would take every copy out of the Service while the database is away, and the guard with them.
readinessPath: /healthz

service:
  type: ClusterIP
  port: 8000

resources:
  requests: {cpu: "1", memory: 600Mi}
  limits: {memory: 1536Mi}

# These two need the Prometheus Operator. Its Prometheus may select them by label.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your team can read docs/runbook.md.
  runbookUrl: docs/runbook.md

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Needs KEDA. Copies beyond the topic's partitions still help to score.
autoscaling:
  enabled: false
  prometheusUrl: ""
  minReplicas: 2
  maxReplicas: 8
  # Keep maxReplicas times this below max_backlog_conversations (5000), where the backlog stops growing.
  backlogPerCopy: 500

# For Kafka's TLS files or a model folder.
extraVolumes: []
extraVolumeMounts: []
extraEnv: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
