# The hub: reads the sidecars' journal, and polls every group. docs/fleet.md says how to create the topic.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: offsetwatch-hub
spec:
  serviceName: offsetwatch-hub
  # Two work as well. Each has its own volume and reads everything, and each sends its own webhooks.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: offsetwatch-hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: offsetwatch-hub}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9640"
    spec:
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 19092
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        # docs/deployment.md says how to create it. Until then the pod runs, with its page and API closed.
        - name: offsetwatch-token
          secret: {secretName: offsetwatch-token, optional: true}
      containers:
        - name: offsetwatch
          image: offsetwatch:0.1.0
          args:
            - hub
            # Without this it only reads the journal, and without the next two it only polls.
            - --bootstrap=kafka:9092
            - --set=journal.bootstrap=kafka:9092
            - --set=journal.topic=offsetwatch-journal
            # With IPv6, use [::]:9640.
            - --admin=:9640
            - --set=admin.token_file=/etc/offsetwatch/admin/token
            # What polling has seen is nowhere else. Leave a quarter of the volume free.
            - --state-dir=/var/lib/offsetwatch/state
            - --set=history.max_size=3GiB
          ports:
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - {name: offsetwatch-token, mountPath: /etc/offsetwatch/admin, readOnly: true}
            - {name: state, mountPath: /var/lib/offsetwatch}
          # It answers once it has read its state folder. Neither probe waits for Kafka.
          startupProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: 9640}
            timeoutSeconds: 5
            failureThreshold: 6
          # For 100,000 partitions; see docs/fleet.md. Catching up takes a whole core if there is one.
          resources:
            requests: {cpu: 550m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 19092
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: offsetwatch-hub
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: offsetwatch-hub}
  ports:
    - {name: admin, port: 9640}
