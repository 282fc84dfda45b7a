kind: Profile
name: slurm-prod-profile
display_name: SLURM Production
description: A Slurm cluster on bare metal, with CPU, H100 and L40S partitions.
icon: 🖥️
readme: |
  Choose how many nodes you need. When the cluster is ready, log in with
  `muster cluster ssh NAME` and submit with `sbatch --gres=gpu:l40s:1`.
labels: { env: production, team: ai }
annotations: { support: Ask your site's HPC admins }
allocation: shared

head: { sku: vm-bom-head-node }
login: { sku: vm-slurm-login-node, enabled: false }
pools:
  cpu: { sku: bmass-cpu-slurm, count: 0 }
  h100: { sku: bmass-h100-slurm, count: 0 }
  l40s: { sku: bmass-l40s-slurm, count: 2 }

inputs:
  cpu_nodes:
    sets: pools.cpu.count
    label: CPU Nodes
    max: 64
    override: true
    order: 10
    section: General
    section_description: The size of the cluster. You can change it later without losing jobs.
  # Without `override`, members see the value but cannot set it.
  h100_nodes:
    sets: pools.h100.count
    label: H100 Nodes
    order: 20
    section: General
  l40s_nodes:
    sets: pools.l40s.count
    label: L40S Nodes
    tooltip: Each has 4 GPUs.
    max: 16
    override: true
    order: 30
    section: General
  enable_login_node:
    sets: login.enabled
    label: Login Node
    tooltip: Without one, the head takes logins.
    override: true
    order: 40
    section: Access
  enable_password:
    sets: login.password
    label: Password Login
    tooltip: Gives the login user a generated password beside the key.
    override: true
    order: 50
    section: Access
  # These set nothing. A profile's hooks get them as MUSTER_INPUT_GITOPS_HOST_IP and so on.
  gitops_host_ip:
    type: ip
    label: GitOps Host
    override: true
    order: 60
    section: Operations
    section_description: Handed to the site's own hooks.
  ops_endpoint:
    label: Operations Endpoint
    pattern: https://\S+
    override: true
    order: 70
    section: Operations
  partner_api_key:
    type: secret
    label: Partner API Key
    override: true
    order: 80
    section: Operations

outputs:
  login_node_hostname: { label: Login Node }
  login_node_ip: { label: Login Address }
  login_node_username: { label: User Name }
  login_node_password: { label: Password }
  private_key_pem: { label: SSH Private Key }
  nodes: { label: Nodes }
  controller_endpoint: { label: Controller Endpoint }
  api_key: { label: API Key }
  slurm_command_output: { label: Slurm Check }
  slurm_command_validation_error: { label: Slurm Check Error }
