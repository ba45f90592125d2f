defaults:
  - submitit_slurm
  - _self_

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
stderr_to_stdout: true
# A job that is pre-empted or runs out of time goes back into the queue, and resumes from its checkpoint.
max_num_timeout: 20
signal_delay_s: 60
additional_parameters:
  requeue: true
