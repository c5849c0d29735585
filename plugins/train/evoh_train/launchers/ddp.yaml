# A whole copy of the model on each of eight GPUs. For LoRA, and for models whose optimiser state fits one GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
