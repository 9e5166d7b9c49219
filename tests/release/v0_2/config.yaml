host: localhost
port: 8123
database: postgresql://offscript:example@db.example/offscript
log_level: warning
log_format: json
public_url: https://offscript.example/
grafana_url: https://grafana.example
ingest_token: example-old,example-new
read_token: example-read
admin_token: example-admin
allow_unauthenticated: true
mask_stored_text: false
keep_text: false
retention_days: 7.5
deletion_memory_days: 90
reference:
- clinic.reference
default_workflow: clinic_appointment
encoder: all-MiniLM-L6-v2
kafka: broker-1.example:9093,broker-2.example:9093
topic:
- agent-logs
- agent-traces
kafka_group: offscript-clinic
kafka_session_timeout_seconds: 30
kafka_security_protocol: SASL_SSL
kafka_sasl_mechanism: OAUTHBEARER
kafka_username: offscript
kafka_password: example-password
kafka_ca_file: ca.pem
kafka_cert_file: client.pem
kafka_key_file: client.key
kafka_key_password: example-key-password
kafka_check_hostname: false
mapping:
  conversation_id: $key
  workflow: $topic
  agent_version: $header.build
  turns: messages
  role: author.kind
  text: body.parts[0]
  timestamp: sent_at
  event_id: id
  end: closed
  roles:
    Kunde: user
    Assistent: agent
    note: skip
  date_order: dmy
  arguments: tool.input
  result: tool.output
  error: tool.failed
  call_id: tool.id
  metadata:
    channel: context.channel
  user_text: question
  agent_text: answers[].text
  holds: snapshot
  skip: kind == 'typing'
idle_seconds: 600
grace_seconds: 10
max_backlog_conversations: 2000
lease_seconds: 120
window: 50
window_max_age_seconds: 7200
false_alarm_rate: 0.02
threshold: 0.75
conversation_false_alarm_rate: 0.05
fire_after_windows: 3
resolve_after_windows: 4
alert_hold_seconds: 90
retire_after_seconds: 1800
max_agent_versions: 20
trace_url: https://traces.example/t/{trace_id}
keep_tool_details: false
rules:
- rules.yaml
kafka_token_url: https://identity.example/token
kafka_token_scope: kafka
kafka_sasl_extensions:
  logicalCluster: example
kafka_aws_region: eu-west-1
schema_registry: https://offscript:example@registry.example
encoding: windows-1250
sequential_alert: false
alert_on_rewording: true
rule_period_seconds: 600
