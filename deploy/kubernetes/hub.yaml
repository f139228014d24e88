# Written by scripts/generate-deploy from deploy/helm/offsetwatch.
# The hub: reads the sidecars' journal, and polls every group. docs/deployment.md says how to
# create the topic. Without the two journal arguments it only polls.
apiVersion: v1
kind: Service
metadata:
  name: offsetwatch-hub
  labels:
    app.kubernetes.io/instance: "offsetwatch"
    app.kubernetes.io/part-of: offsetwatch
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: offsetwatch-hub}
  ports:
    - {name: admin, port: 9640}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: offsetwatch-hub
  labels:
    app.kubernetes.io/instance: "offsetwatch"
    app.kubernetes.io/part-of: offsetwatch
spec:
  serviceName: offsetwatch-hub
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: offsetwatch-hub}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: offsetwatch
        app.kubernetes.io/name: offsetwatch-hub
        app.kubernetes.io/part-of: offsetwatch
      annotations:
        prometheus.io/port: "9640"
        prometheus.io/scrape: "true"
    spec:
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 19092
        fsGroup: 19092
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: offsetwatch-token
          secret:
            optional: true
            secretName: offsetwatch-token
      containers:
        - name: offsetwatch
          image: "offsetwatch:0.1.0"
          args:
            - hub
            - --bootstrap=kafka:9092
            - --set=journal.bootstrap=kafka:9092
            - --set=journal.topic=offsetwatch-journal
            - --admin=:9640
            # What polling has seen is nowhere else.
            - --state-dir=/var/lib/offsetwatch/state
          env:
            - name: OFFSETWATCH__ADMIN__TOKEN_FILE
              value: /etc/offsetwatch/token/token
            - name: OFFSETWATCH__HISTORY__MAX_SIZE
              value: 3072MiB
          ports:
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - {name: state, mountPath: /var/lib/offsetwatch}
            - mountPath: /etc/offsetwatch/token
              name: offsetwatch-token
              readOnly: true
          # It answers once it has read its state folder. Neither probe waits for Kafka.
          startupProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: 9640}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 550m
              memory: 512Mi
          imagePullPolicy: IfNotPresent
          securityContext:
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
