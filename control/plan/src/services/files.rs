//! The files that services need on a cluster's members.

use super::Services;
use crate::{resources::Role, slurm::Layout};

pub(super) const JOB_SUBMIT: &str = "job_submit.lua";
pub(super) const CLI_FILTER: &str = "cli_filter.lua";
/// Beside slurm.conf: a line `SITE_NAME MEASURED_NAME` for each renamed feature.
pub const FEATURE_NAMES: &str = "feature-names";

const REQUIRE_ACCOUNT: &str = r#"-- Written by Muster. Edits here are overwritten.
function slurm_job_submit(job)
    if job.account == nil or job.account == "" then
        slurm.log_user("Name the account to charge with -A. `sshare -U` lists yours.")
        return slurm.ESLURM_INVALID_ACCOUNT
    end
    return slurm.SUCCESS
end

function slurm_job_modify()
    return slurm.SUCCESS
end
"#;

/// A default, unlike SBATCH_EXPORT, gives way to a script's own `#SBATCH --export`.
const CLEAN_ENVIRONMENT: &str = r#"-- Written by Muster. Edits here are overwritten.
function slurm_cli_setup_defaults(options)
    if options.type == "sbatch" then
        options.export = "NONE"
    end
    return slurm.SUCCESS
end

-- Steps inherit that NONE, and would lose what the job's script has set up.
function slurm_cli_pre_submit(options)
    if options.type == "srun" and options.export == "NONE"
        and os.getenv("SLURM_EXPORT_ENV") == "NONE" then
        options.export = "ALL"
    end
    return slurm.SUCCESS
end

function slurm_cli_post_submit()
    return slurm.SUCCESS
end
"#;

pub struct ServiceFile {
    /// A bare name lies beside slurm.conf.
    pub path: &'static str,
    pub content: String,
    /// Who gets it, if not every member.
    pub role: Option<Role>,
}

impl Services {
    pub fn files(&self, layout: &Layout) -> Vec<ServiceFile> {
        let mut files = Vec::new();
        let mut add = |path, content, role| files.push(ServiceFile { path, content, role });
        add("/etc/motd.d/muster", self.login_message(layout), Some(Role::Login));
        if self.requires_account() {
            add(JOB_SUBMIT, REQUIRE_ACCOUNT.to_owned(), Some(Role::Head));
        }
        if self.jobs.clean_environment {
            add(CLI_FILTER, CLEAN_ENVIRONMENT.to_owned(), None);
        }
        if !self.renamed.is_empty() {
            let lines = self.renamed.iter().map(|(measured, own)| format!("{own} {measured}\n"));
            add(FEATURE_NAMES, lines.collect(), Some(Role::Login));
        }
        files
    }

    fn requires_account(&self) -> bool {
        self.accounting.as_ref().is_some_and(|ledger| ledger.options.require_account)
    }

    fn login_message(&self, layout: &Layout) -> String {
        let mut text =
            format!("\nThis is the Slurm cluster {}. Its partitions:\n\n", layout.cluster);
        let open = || layout.partitions.iter().filter(|partition| !partition.retired);
        let width = open().map(|partition| partition.name.len()).max().unwrap_or(0);
        for partition in open() {
            let groups =
                || layout.groups.iter().filter(|it| it.partitions.contains(&partition.name));
            let mut notes = vec![match groups().map(|group| group.nodes.len()).sum() {
                1usize => "1 node".to_owned(),
                count => format!("{count} nodes"),
            }];
            let mut gpus = std::collections::BTreeMap::<_, usize>::new();
            for group in groups() {
                for gpu in &group.definition.gpus {
                    *gpus.entry(&gpu.gres_type).or_default() += group.nodes.len();
                }
            }
            notes.extend(gpus.iter().map(|(name, count)| format!("{count} {name}")));
            notes.extend(partition.settings.iter().filter_map(|(key, value)| {
                match (&*key.to_ascii_lowercase(), &**value) {
                    ("maxtime", _) => Some(format!("time limit {value}")),
                    ("allowaccounts", _) => Some(format!("for accounts {value}")),
                    ("preemptmode", "REQUEUE") => Some("jobs may be requeued".to_owned()),
                    _ => None,
                }
            }));
            notes.extend(partition.default.then(|| "the default".to_owned()));
            text += &format!("  {:width$}  {}\n", partition.name, notes.join(", "));
        }
        text += "\nThis node is shared: run heavy work through srun or sbatch.\n";
        if self.requires_account() {
            text += "Give each job its account with -A.\n";
        }
        text + "See also: muster free, muster features, muster job ID, muster top.\n\n"
    }
}
