apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: saliency
spec:
  scheduler:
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
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: saliency, dask.org/component: scheduler}
      ports: [{name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}]
  worker:
    replicas: 8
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
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            # Defined here, since the operator would add a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://saliency-scheduler:8786"}
          envFrom: [{secretRef: {name: saliency-s3}}]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - name: tls
          secret: {secretName: saliency-tls, defaultMode: 288}
