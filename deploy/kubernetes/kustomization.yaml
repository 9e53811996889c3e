# A Dask cluster and a nightly run. It needs the secrets saliency-tls and saliency-s3.
# docs/deployment.md says how to make them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml, nightly.yaml, network.yaml]
images:
  - name: saliency-flows
    newName: registry.example.com/saliency-flows  # yours
    newTag: "0.2.0"
configMapGenerator:
  - name: saliency-job
    files: [job.toml]
