# The cluster's pods and the driver take connections only from each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: saliency
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: saliency}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: saliency}
