# Readers and workers on Kafka, which holds all their state. Push the image that the Dockerfile
# builds and name it below, put in your addresses and rules, and then:
#   kubectl create secret generic unstale --from-literal mysql-password=... --from-literal cache-password=...
#   kubectl apply -f unstale.yaml
# A changed mapping takes effect without a restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: unstale
data:
  unstale.toml: |
    mappings = ["*.toml"]
    state_dir = "/var/lib/unstale"

    [source]
    url = "mysql://unstale@mysql:3306"
    password = "${MYSQL_PASSWORD}"

    [kafka]
    brokers = "kafka:9092"
    topic = "unstale.changes"

    [cache]
    url = "redis://cache:6379"
    password = "${CACHE_PASSWORD}"

    [http]
    listen = "0.0.0.0:9464"
  shop.toml: |
    [[rule]]
    table = "shop.products"
    delete = ["product:{id}"]
---
# One reads the binlog, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale-ingest
spec:
  replicas: 2
  selector:
    matchLabels: { app: unstale, role: ingest }
  template:
    metadata:
      labels: { app: unstale, role: ingest }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: unstale
          image: unstale:0.1.0
          args: [ingest, --config, /etc/unstale/unstale.toml, --log-format, json]
          env:
            - name: MYSQL_PASSWORD
              valueFrom:
                secretKeyRef: { name: unstale, key: mysql-password }
          ports:
            - { name: http, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: settings, mountPath: /etc/unstale, readOnly: true }
            - { name: spool, mountPath: /var/lib/unstale }
      volumes:
        - { name: settings, configMap: { name: unstale } }
        - { name: spool, emptyDir: {} }
---
# Up to one for each of the topic's partitions. For lookups, mirrors and filters, give them
# MYSQL_PASSWORD too. With `kafka.read`, do that and leave the readers out.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: unstale, role: worker }
  template:
    metadata:
      labels: { app: unstale, role: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: unstale
          image: unstale:0.1.0
          args: [worker, --config, /etc/unstale/unstale.toml, --log-format, json]
          env:
            - name: CACHE_PASSWORD
              valueFrom:
                secretKeyRef: { name: unstale, key: cache-password }
          ports:
            - { name: http, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: settings, mountPath: /etc/unstale, readOnly: true }
            - { name: spool, mountPath: /var/lib/unstale }
      volumes:
        - { name: settings, configMap: { name: unstale } }
        - { name: spool, emptyDir: {} }
