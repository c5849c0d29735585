# Weights, gradients and optimiser state split over eight GPUs. GRPO then samples on vLLM.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # Checkpoints must load in plain transformers.
  fsdp_state_dict_type: FULL_STATE_DICT
  # This would leave the weights of later ranks empty, and one rank loads models alone, to evaluate or to merge.
  fsdp_cpu_ram_efficient_loading: false
