apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringleader
spec:
  serviceName: ringleader
  replicas: 1  # An overlay sets this and WORLD_SIZE together.
  podManagementPolicy: Parallel
  # In a rolling restart, the whole pool works for this long between one pod and the next.
  minReadySeconds: 5
  template:
    spec:
      serviceAccountName: ringleader
      # Longer than RINGLEADER_DRAIN_TIMEOUT.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: worker}
      containers:
        - name: ringleader
          image: ringleader
          args: [worker]
          env:
            - {name: WORLD_SIZE, value: "1"}
            - {name: RINGLEADER_CLUSTER, value: "ringleader-{index}.ringleader:2222"}
            - name: RINGLEADER_TASK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - {name: RINGLEADER_LEASE, value: ringleader}
            - {name: RINGLEADER_HEALTH_PORT, value: "2223"}
            - {name: RINGLEADER_METRICS_PORT, value: "9090"}
            - {name: RINGLEADER_LOG_FORMAT, value: json}
            - {name: RINGLEADER_DRAIN_TIMEOUT, value: "20"}
          ports:
            - {name: grpc, containerPort: 2222}
            - {name: health, containerPort: 2223}
            - {name: metrics, containerPort: 9090}
          # The limits also set the worker's thread count and its own memory limit.
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          startupProbe:
            grpc: {port: 2223}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 2223}
            periodSeconds: 5
            timeoutSeconds: 5
          # Python answers the probes, so a kernel that holds the GIL gets five minutes.
          livenessProbe:
            grpc: {port: 2223}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
