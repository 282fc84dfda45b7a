//! Hosts in namespaces, with real agents, munge and Slurm.
