# Dask's settings for the scheduler, the workers and the driver. The image has them in /etc/dask.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /tls/ca.pem
      scheduler: {cert: /tls/scheduler.pem, key: /tls/scheduler.key}
      worker: {cert: /tls/worker.pem, key: /tls/worker.key}
      client: {cert: /tls/client.pem, key: /tls/client.key}
  scheduler:
    allowed-failures: 0  # the run splits a lost batch at once to find the image to blame
    preload: [flows.clusters.tls]  # or one broken connection may break the others
  worker:
    preload: [flows.clusters.tls]
    profile:
      enabled: false
