# Written by scripts/generate-deploy from deploy/helm/offsetwatch.
# A sidecar in gateway mode: no privileges, and the application bootstraps at 127.0.0.1:19092.
# Needs Kubernetes 1.29 or newer. Without the hub of hub.yaml, remove the two journal arguments.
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
        - name: offsetwatch-token
          secret:
            optional: true
            secretName: offsetwatch-token
      initContainers:
        - name: offsetwatch
          image: "offsetwatch:0.1.0"
          imagePullPolicy: IfNotPresent
          # Makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          args:
            - run
            - --listen=127.0.0.1:19092
            # Probes and Prometheus come to the pod's address.
            - --admin=:9640
            - --instance=$(POD_NAME)
            - --set=journal.topic=offsetwatch-journal
            - --set=journal.bootstrap=kafka:9092
            - --bootstrap=kafka:9092
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: OFFSETWATCH__ADMIN__TOKEN_FILE
              value: /etc/offsetwatch/token/token
          ports:
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - mountPath: /etc/offsetwatch/token
              name: offsetwatch-token
              readOnly: true
          # The application waits for this. There is no readiness probe, as it would decide for the whole pod.
          startupProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 9640}
            timeoutSeconds: 5
            failureThreshold: 6
          # A CPU limit would delay the traffic.
          resources:
            limits:
              memory: 320Mi
            requests:
              cpu: 70m
              memory: 32Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 19092
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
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
