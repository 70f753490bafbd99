# accelerate launch --config_file recipes/scale/zero2.yaml --num_processes 4 -m causalturn run CONFIG --out DIR
# Needs the deepspeed extra. The trainer sets its own precision, clipping and batch.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: "no"
num_processes: 2
deepspeed_config: {zero_stage: 2, offload_optimizer_device: none, offload_param_device: none, zero3_init_flag: false}
