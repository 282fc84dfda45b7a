//! Muster's wire format, and the client side of the TLS that carries it.

mod codec;
pub mod credential;
mod json;
pub mod log_text;
mod names;
pub mod packed_facts;
pub mod pieces;
pub mod requeue_note;
pub mod tls;
pub mod tpm;

/// Package `muster.v1`. Messages and fields are only ever added.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("muster.v1");

    macro_rules! debug_without_secrets {
        ($($message:ident),*) => {$(
            impl std::fmt::Debug for $message {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($message)).finish_non_exhaustive()
                }
            }
        )*};
    }
    debug_without_secrets!(EnrollRequest, Membership, User, NewCredential, SetSecretRequest);
    debug_without_secrets!(ImportMachinesRequest, ClusterRecord, ExecNodesRequest, CommandCall);
    debug_without_secrets!(WriteStreamRequest, CallInput);
    debug_without_secrets!(CreateClusterRequest, UpdateClusterRequest, Output, SignInLink);
}

/// Of the file system that holds jobs' /tmp.
pub const SCRATCH_LABEL: &str = "muster-scratch";

/// Begins the reason of every drain that the control plane orders, and of no other.
pub const DRAIN_MARK: &str = "muster: ";

/// Begins the reason that a node gives when it drains itself. No head resumes such a node before
/// the control plane has taken the drain over.
pub const SELF_DRAIN_MARK: &str = "muster-agent: ";

/// Begins the name of the reservation for a Maintenance.
pub const MAINTENANCE_MARK: &str = "muster.";

/// The only programs that a head runs for an `ExecRequest` or a `Check`.
pub const SLURM_CLIENTS: &[&str] = &[
    "sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sdiag", "sinfo", "sprio",
    "squeue", "sreport", "srun", "sshare", "sstat",
];

/// Those of them that start a job. A head starts such a check's job on the canary.
pub const JOB_STARTERS: [&str; 3] = ["salloc", "sbatch", "srun"];

/// The SHA-256 of `content` in hex: the address of a blob, and the fingerprint of a key or CA.
pub fn digest(content: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content))
}
