# Three coordinators and two agents. Set each `image` to its name in your registry (see Dockerfile), then run:
#
#   sluice cluster keygen --out cluster.key
#   kubectl create secret generic sluice-key --from-file=cluster.key
#   kubectl apply -f kubernetes.yaml
#   kubectl exec sluice-0 -- /sluice token create --name agents --role agent --queue sluice.flows > agent.url
#   kubectl create secret generic sluice-agent --from-file=agent.url
#
# Prometheus needs a token for the coordinators: see prometheus.yaml.
apiVersion: v1
kind: Service
metadata:
  name: sluice
spec:
  clusterIP: None
  # Coordinators must resolve each other's addresses before any is ready.
  publishNotReadyAddresses: true
  selector: {app: sluice-coordinator}
  ports:
    - {name: grpc, port: 7420}
    - {name: https, port: 7421}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sluice
spec:
  serviceName: sluice
  replicas: 3
  # Bootstrap needs all three pods running. Rolling updates still replace one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sluice-coordinator}
  template:
    metadata:
      labels: {app: sluice-coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sluice-coordinator}
      containers:
        - name: coordinator
          image: sluice
          args:
            - coordinator
            - --data=/data
            - --listen=0.0.0.0:7420
            - --http=0.0.0.0:7421
            - --advertise=$(POD).sluice:7420
            - --peers=sluice-0.sluice:7420,sluice-1.sluice:7420,sluice-2.sluice:7420
            - --cluster-key=/run/secrets/cluster.key
            - --json
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: SLUICE_URL_FILE, value: /data/admin.url}
          readinessProbe:
            httpGet: {path: /readyz, port: 7421, scheme: HTTPS}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 7421, scheme: HTTPS}
            timeoutSeconds: 3
            failureThreshold: 12
          resources:
            requests: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /run/secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The dashboard's previews, uploads and downloads use temporary files.
        - name: tmp
          emptyDir: {}
        - name: key
          secret: {secretName: sluice-key, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sluice
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sluice-coordinator}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-agent
spec:
  replicas: 2
  selector:
    matchLabels: {app: sluice-agent}
  template:
    metadata:
      labels: {app: sluice-agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        # To run your own command, use an image that contains it, and replace --flows with QUEUE -- COMMAND...
        - name: agent
          image: sluice
          args:
            - agent
            - --url-file=/run/secrets/agent.url
            - --http=0.0.0.0:7421
            - --json
            - --flows
          env:
            # The CPU request, rounded up. Without a CPU limit, the default would be the node's CPU count.
            - name: SLUICE_SLOTS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          readinessProbe:
            httpGet: {path: /readyz, port: 7421}
          resources:
            requests: {cpu: "1", memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: url, mountPath: /run/secrets, readOnly: true}
      volumes:
        - name: url
          secret: {secretName: sluice-agent, defaultMode: 0440}
