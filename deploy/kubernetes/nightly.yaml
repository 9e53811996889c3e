apiVersion: batch/v1
kind: CronJob
metadata:
  name: saliency-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2  # another attempt computes only what is missing
      podFailurePolicy:
        rules:
          # Wrong settings, and images that failed alone: trying again would change nothing.
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        metadata:
          labels: {dask.org/cluster-name: saliency}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: driver
              image: saliency-flows
              args: [saliency, run, /jobs/job.toml]
              envFrom: [{secretRef: {name: saliency-s3}}]
              resources: {requests: {cpu: "1", memory: 4Gi}}
              volumeMounts:
                - {name: tls, mountPath: /tls, readOnly: true}
                - {name: job, mountPath: /jobs, readOnly: true}
          volumes:
            - name: tls
              secret: {secretName: saliency-tls, defaultMode: 288}  # 0440
            - name: job
              configMap: {name: saliency-job}
