# Plain Deployments, since the Dask operator never replaces the pods of a cluster that has changed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: saliency-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: saliency-flows
          args: [dask, scheduler, --host, "tls://$(POD_IP):8786", --dashboard-address, "127.0.0.1:8787"]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          readinessProbe: {tcpSocket: {port: tcp-comm}}
          resources: {requests: {cpu: "1", memory: 2Gi}}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - name: tls
          secret: {secretName: saliency-tls, defaultMode: 288}  # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: saliency-scheduler
spec:
  type: ClusterIP
  selector: {dask.org/cluster-name: saliency, app.kubernetes.io/component: scheduler}
  ports: [{name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: saliency-worker
spec:
  replicas: 8
  strategy: {type: Recreate}  # a run refuses a cluster that mixes two releases
  selector:
    matchLabels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: saliency-flows
          args:
            - dask
            - worker
            - tls://saliency-scheduler:8786
            - --name=$(POD_NAME)
            - --nthreads=1
            - --memory-limit=0
            - --no-dashboard
            - --worker-class=flows.clusters.nodes.Worker
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom: [{secretRef: {name: saliency-s3}}]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - name: tls
          secret: {secretName: saliency-tls, defaultMode: 288}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: saliency-gpu-worker
spec:
  replicas: 0  # one for each GPU, with an image that is built for it
  strategy: {type: Recreate}
  selector:
    matchLabels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: gpu-worker}
  template:
    metadata:
      labels: {dask.org/cluster-name: saliency, app.kubernetes.io/component: gpu-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: saliency-flows
          args:
            - dask
            - worker
            - tls://saliency-scheduler:8786
            - --name=$(POD_NAME)
            - --nthreads=1
            - --resources=GPU=1
            - --memory-limit=0
            - --no-dashboard
            - --worker-class=flows.clusters.nodes.Worker
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom: [{secretRef: {name: saliency-s3}}]
          resources: {requests: {cpu: "2", memory: 8Gi}, limits: {memory: 8Gi, nvidia.com/gpu: "1"}}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - name: tls
          secret: {secretName: saliency-tls, defaultMode: 288}
