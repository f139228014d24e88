# A sidecar in gateway mode: no privileges, and the application bootstraps at 127.0.0.1:19092.
# Needs Kubernetes 1.29 or newer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: billing}
  template:
    metadata:
      labels: {app.kubernetes.io/name: billing}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9640"
    spec:
      # Longer than proxy.drain_timeout. The application's own shutdown counts against it too.
      terminationGracePeriodSeconds: 35
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      volumes:
        # docs/deployment.md says how to create it. Until then the pod runs, with its page and API closed.
        - name: offsetwatch-token
          secret: {secretName: offsetwatch-token, optional: true}
      initContainers:
        - name: offsetwatch
          image: offsetwatch:0.1.0
          # Makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          args:
            - run
            - --bootstrap=kafka:9092
            - --listen=127.0.0.1:19092
            # Probes and Prometheus come to the pod's address. With IPv6, use [::]:9640.
            - --admin=:9640
            - --set=admin.token_file=/etc/offsetwatch/admin/token
            # For the hub of hub.yaml:
            # - --set=journal.bootstrap=kafka:9092
          ports:
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - {name: offsetwatch-token, mountPath: /etc/offsetwatch/admin, readOnly: true}
          # The application waits for this. There is no readiness probe, as it would decide for the whole pod.
          startupProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 1
            failureThreshold: 30
          # Patient, because a restart resets every connection.
          livenessProbe:
            httpGet: {path: /healthz, port: 9640}
            timeoutSeconds: 5
            failureThreshold: 6
          # From docs/deployment.md. A CPU limit would delay the traffic.
          resources:
            requests: {cpu: 70m, memory: 32Mi}
            limits: {memory: 320Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 19092
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        # Stands in for your application.
        - name: billing
          image: apache/kafka:4.4.0
          command:
            - /opt/kafka/bin/kafka-console-consumer.sh
            - --bootstrap-server=127.0.0.1:19092
            - --topic=orders
            - --group=billing
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
