# Runs the jobs as one Slurm array, through submitit. A job that is pre-empted or runs out of time is requeued, and
# resumes.
defaults:
  - submitit_slurm
  - _self_

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
stderr_to_stdout: true
max_num_timeout: 20
signal_delay_s: 60
additional_parameters:
  requeue: true
