# Asynchronous GRPO with verl, on 8 nodes of 4 GPUs. The knobs are checked before anything is queued.
site: fir
modules: [StdEnv/2023, apptainer/1.4.5]
container: {image: /scratch/$USER/containers/verl.sif}
root: /scratch/$USER/verl-runs
jobs:
  grpo:
    command: python -m verl.experimental.fully_async_policy.fully_async_main {{ hydra }}
    ray: true
    resources: {nodes: 8, gpu: "h100:4", time: 24h}
    watchdog: 45m
    secrets: [WANDB_API_KEY]
    secrets_file: ~/.secrets.env
    params:
      model: {type: path, default: /scratch/$USER/models/policy}
      data: {type: path, default: /scratch/$USER/data/math}
      lr: {default: 1e-6, above: 0}
      k: {type: int, default: 8, min: 2}
      mini_batch: {type: int, default: 16, min: 1}
      batches_per_update: {type: int, default: 1, min: 1}
      updates_per_sync: {type: int, default: 4, min: 1}
      syncs: {type: int, default: 400, min: 1}
      staleness: {default: 0.5, min: 0, max: 2}
      partial_rollout: {default: true, when: staleness > 0}
      train_nodes: {type: int, default: 4, min: 1}
      rollout_nodes: {type: int, default: 4, min: 1}
      tensor_parallel: {type: int, default: 2, choices: [1, 2, 4]}
      lora_rank: {type: int, default: 0, min: 0}
      lora_alpha: {type: int, derive: 2 * lora_rank, when: lora_rank > 0}
      prompts: {type: int, derive: syncs * updates_per_sync * batches_per_update * mini_batch}
      resume: {default: auto, choices: [auto, disable, resume_path], identity: {unless: auto}}
      resume_from: {type: path, when: resume == 'resume_path'}
    inputs: ["{{ model }}", "{{ data }}"]
    rules:
      - train_nodes + rollout_nodes == resources.nodes
      - resources.gpus == 4
      - mini_batch * k % (train_nodes * 4) == 0
    hydra:
      algorithm: {adv_estimator: grpo, use_kl_in_reward: false}
      data:
        train_files: "{{ data }}/train.parquet"
        val_files: "{{ data }}/test.parquet"
        train_batch_size: 0
        seed: "{{ seed }}"
      actor_rollout_ref:
        hybrid_engine: false
        model.path: "{{ model }}"
        if lora_rank > 0:
          model: {lora_rank: "{{ lora_rank }}", lora_alpha: "{{ lora_alpha }}"}
        actor:
          strategy: fsdp2
          optim.lr: "{{ lr }}"
          ppo_mini_batch_size: "{{ mini_batch }}"
          use_dynamic_bsz: true
          use_kl_loss: false
          clip_ratio_low: 0.2
          clip_ratio_high: 0.28
          clip_ratio_c: 10.0
          grad_clip: 1.0
        rollout:
          name: vllm
          mode: async
          n: "{{ k }}"
          tensor_model_parallel_size: "{{ tensor_parallel }}"
      async_training:
        staleness_threshold: "{{ staleness }}"
        trigger_parameter_sync_step: "{{ updates_per_sync }}"
        require_batches: "{{ batches_per_update }}"
        partial_rollout: false
        if staleness > 0:
          partial_rollout: "{{ partial_rollout }}"
      rollout: {nnodes: "{{ rollout_nodes }}", n_gpus_per_node: 4, total_rollout_steps: "{{ prompts }}"}
      trainer:
        nnodes: "{{ train_nodes }}"
        n_gpus_per_node: 4
        logger: [console, wandb]
        default_local_dir: "{{ out }}"
        save_freq: 5
        max_actor_ckpt_to_keep: 3
        resume_mode: "{{ resume }}"
        resume_from_path: "{{ resume_from }}"
