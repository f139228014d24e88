# For the Prometheus Operator: scrapes every pod that has a port named offsetwatch, as those of
# deploy/kubernetes do. Add the labels that your Prometheus's podMonitorSelector asks for.
# The chart brings its own.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: offsetwatch
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: offsetwatch
      path: /metrics
      interval: 15s
