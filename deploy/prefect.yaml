# A nightly deployment on an existing Prefect server, whose workers have the package installed:
#   SALIENCY_JOB=s3://bucket/job.toml prefect deploy --all --prefect-file deploy/prefect.yaml
name: saliency-flows
pull: []

deployments:
  - name: nightly
    entrypoint: flows.orchestration.flow.run_job_file
    parameters:
      job_file: "{{ $SALIENCY_JOB }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: saliency
      job_variables:
        env:
          DO_NOT_TRACK: "1"
