apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: {{ toJson .Values.strategy }}
  selector:
    matchLabels: {{- include "offscript.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "offscript.labels" . | nindent 8 }}
      annotations:
        # Settings are read at start-up, so a change must replace the pods.
        checksum/settings: {{ list .Values.settings .Values.secrets .Values.serviceAccount | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # A Service named offscript would otherwise set OFFSCRIPT_PORT to its own address.
      enableServiceLinks: false
      {{- with include "offscript.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      # This is the token for Kubernetes' own API. EKS mounts another for AWS.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: offscript
          image: "{{ required "Set image.repository to where you pushed the image." .Values.image.repository }}:{{ include "offscript.tag" . }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - {name: OFFSCRIPT_CONFIG, value: /etc/offscript/offscript.yaml}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom:
            - secretRef: {name: {{ include "offscript.secret" . | quote }}}
          ports:
            - {name: http, containerPort: {{ .Values.settings.port | default 8000 }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: {{ .Values.readinessPath }}, port: http}
            timeoutSeconds: 8
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/offscript, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: settings
          configMap: {name: {{ include "offscript.name" . | quote }}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
