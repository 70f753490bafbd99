# accelerate launch --config_file recipes/scale/ddp.yaml --num_processes 4 -m causalturn run CONFIG --out DIR
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
num_processes: 2
