# Kinds of machine, matched against what the agents measure.
# `muster sku suggest` writes such a file from your own inventory.
kind: Sku
name: vm-bom-head-node
description: A small machine for slurmctld
match: { gpus: 0, min_cpus: 4, max_cpus: 16, min_memory: 8GiB }
---
kind: Sku
name: vm-slurm-login-node
description: A small machine for logins
match: { gpus: 0, min_cpus: 4, max_cpus: 16, min_memory: 8GiB }
---
kind: Sku
name: bmass-cpu-slurm
description: Bare metal with no GPU
match: { gpus: 0, min_cpus: 32, min_memory: 120GiB }
---
kind: Sku
name: bmass-h100-slurm
description: Bare metal with H100s
match: { gpu: h100, min_cpus: 64, min_memory: 500GiB }
---
kind: Sku
name: bmass-l40s-slurm
description: Bare metal with 4 L40S
match: { gpu: l40s, gpus: 4, min_cpus: 48, min_memory: 500GiB }
