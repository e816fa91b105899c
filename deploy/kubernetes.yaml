# Three nodes on your Kafka. Set the image and TROUPE_KAFKA, and make the ConfigMap and the Secret as docs/install.md says.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: troupe}
spec:
  serviceName: troupe-peers
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: {matchLabels: {app: troupe}}
  template:
    metadata: {labels: {app: troupe}}
    spec:
      # Otherwise the Service would set variables that start with TROUPE_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: troupe}}}
      containers:
        - name: troupe
          image: registry.example.com/troupe:0.1.0
          args: [run, --log-json]
          env:
            - {name: TROUPE_KAFKA, value: "kafka:9092"}
            - {name: TROUPE_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TROUPE_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TROUPE_CLUSTER_LISTEN, value: "0.0.0.0:7946"}
            - {name: TROUPE_TRANSPORT_PORT, value: "7947"}
            - {name: TROUPE_SEEDS, value: "troupe-peers:7946"}
            - {name: TROUPE_STATE_MEMORY, value: 512MiB}
            - {name: TROUPE_SECRET, valueFrom: {secretKeyRef: {name: troupe, key: secret}}}
            - {name: TROUPE_CLUSTER_SECRET, valueFrom: {secretKeyRef: {name: troupe, key: cluster-secret}}}
          ports:
            - {name: http, containerPort: 8080}
            - {name: gossip, containerPort: 7946}
            - {name: gossip-udp, containerPort: 7946, protocol: UDP}
            - {name: transport, containerPort: 7947}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/troupe}
            - {name: scratch, mountPath: /var/lib/troupe}
      volumes:
        - {name: config, configMap: {name: troupe}}
        - {name: scratch, emptyDir: {}} # all that must last is in Kafka
---
# For gossip, which a node needs before it is ready.
apiVersion: v1
kind: Service
metadata: {name: troupe-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: troupe}
  ports: [{name: gossip, port: 7946}]
---
apiVersion: v1
kind: Service
metadata: {name: troupe}
spec:
  selector: {app: troupe}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: troupe}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: troupe}}
