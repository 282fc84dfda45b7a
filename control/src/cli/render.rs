//! `muster render`: Slurm's config files from measured hardware.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use muster_plan::{
    hardware::Hardware,
    names::{Feature, Name, NodeName},
    slurm::{self, HostPaths, SlurmVersion, Standalone, Vocabulary},
};
use muster_proto::v1::Facts;

use super::format::{self, harmless};
use crate::facts;

const MAX_FACTS_FILE_BYTES: u64 = 16 << 20;

/// Write slurm.conf, gres.conf and the rest from measured hardware
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Output of `muster-agent facts`, or folders of it. Each file's stem names a compute node
    #[arg(value_name = "FACTS.json")]
    pub files: Vec<PathBuf>,
    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The cluster's name
    #[arg(long, value_name = "NAME", default_value = "cluster")]
    cluster: Name,
    /// The host that runs slurmctld
    #[arg(long, value_name = "HOST", default_value = "localhost")]
    controller: NodeName,
    /// The controller's Slurm release [default: the newest on the nodes, else 24.11]
    #[arg(long, value_name = "VERSION", value_parser = supported_version)]
    slurm_version: Option<SlurmVersion>,
    /// Write only the node and GRES lines, for an existing config to Include
    #[arg(long)]
    nodes_only: bool,
    /// Do not confine jobs, as on hosts whose cgroups Slurm may not change
    #[arg(long)]
    no_cgroups: bool,
    /// A feature of the site's own, for every node
    #[arg(long = "feature", value_name = "NAME", value_delimiter = ',')]
    features: Vec<Feature>,
    /// The site's word for a feature or GRES type, such as a100_3g.20gb=a100_3g
    #[arg(long, value_name = "OLD=NEW", value_parser = rename)]
    rename: Vec<(Feature, Feature)>,
}

fn supported_version(text: &str) -> Result<SlurmVersion> {
    let version = text.parse()?;
    ensure!(
        version >= SlurmVersion::OLDEST,
        "the oldest that Muster supports is {}",
        SlurmVersion::OLDEST
    );
    Ok(version)
}

fn rename(text: &str) -> Result<(Feature, Feature)> {
    let (old, new) = text.split_once('=').context("give OLD=NEW")?;
    Ok((old.parse()?, new.parse()?))
}

impl Args {
    /// Renders the nodes in `files`.
    pub fn run(&self) -> Result<()> {
        self.render(&read_machines(&self.files)?)
    }

    /// Renders these nodes instead, such as those of the live inventory.
    pub fn run_on(&self, nodes: Vec<(NodeName, Facts)>) -> Result<()> {
        self.render(&machines(nodes)?)
    }

    fn render(&self, nodes: &Machines) -> Result<()> {
        ensure!(!nodes.is_empty(), "no node to render: name files made by `muster-agent facts`");
        ensure!(
            nodes.len() <= muster_hostlist::MAX_HOSTS,
            "Slurm takes at most {} nodes",
            muster_hostlist::MAX_HOSTS
        );
        if let Some((name, hardware)) = nodes.iter().find(|(_, hardware)| hardware.cpus() == 0) {
            bail!("{name}: {}", hardware.incomplete().unwrap_or_default());
        }
        warn_about_odd_machines(nodes);

        let installed = nodes.values().filter_map(Hardware::slurm_version).max();
        let version = self.slurm_version.or(installed).unwrap_or_default();
        if version > SlurmVersion::NEWEST {
            eprintln!(
                "warning: Slurm {version} is newer than Muster: writing the keys of {}",
                SlurmVersion::NEWEST
            );
        }
        let cluster = Standalone {
            cluster: self.cluster.clone(),
            controller: self.controller.clone(),
            version,
            cgroups: !self.no_cgroups,
            vocabulary: Vocabulary {
                features: self.features.clone(),
                rename: self.rename.iter().cloned().collect(),
            },
        };
        let layout = cluster.layout(nodes);
        let prolog = ("task-prolog", slurm::shared_task_prolog(nodes));
        let paths = HostPaths::default();
        let files = if self.nodes_only {
            let nodes = slurm::node_lines(&layout.groups, cluster.cgroups);
            let gpus = slurm::gres_lines(&layout.groups);
            vec![
                (
                    "nodes.conf",
                    format!("# Written by Muster. Include this in slurm.conf.\n{nodes}"),
                ),
                (
                    "gres.conf",
                    format!(
                        "# Written by Muster. Use this as gres.conf, or Include it there.\n{gpus}"
                    ),
                ),
                prolog,
            ]
        } else {
            vec![
                ("slurm.conf", slurm::slurm_conf(&layout) + &slurm::host_section(&paths)),
                ("gres.conf", slurm::gres_conf(&layout)),
                ("cgroup.conf", slurm::cgroup_conf(&layout)),
                prolog,
            ]
        };
        for (name, content) in &files {
            let path = self.out.join(name);
            write(&self.out, &path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
            format::print(&path.display().to_string())?;
        }

        if self.nodes_only {
            eprintln!(
                "Include nodes.conf in slurm.conf. GPU nodes also need GresTypes=gpu, AutoDetect off, \
                 and task-prolog as the TaskProlog or called from it."
            );
        } else {
            eprintln!(
                "Copy these files to {} on every machine, and keep task-prolog executable. They are \
                 for Slurm {version}, with slurmctld on {}.",
                paths.config_dir, self.controller
            );
        }
        Ok(())
    }
}

fn warn_about_odd_machines(nodes: &Machines) {
    let mut odd: HashMap<String, Vec<&NodeName>> = HashMap::new();
    for (name, hardware) in nodes {
        hardware.oddities().into_iter().for_each(|note| odd.entry(note).or_default().push(name));
    }
    let mut odd: Vec<_> = odd.into_iter().map(|(note, names)| (names, note)).collect();
    odd.sort();
    for (names, note) in odd {
        eprintln!("warning: {}: {}", muster_hostlist::fold(names), harmless(&note));
    }
}

/// Replaces the file in one step, since Slurm may be reading it.
fn write(dir: &Path, path: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(content.as_bytes())?;
    let mode = if content.starts_with("#!") { 0o755 } else { 0o644 };
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path)?;
    Ok(())
}

pub(super) type Machines = BTreeMap<NodeName, Hardware>;

pub(super) fn machines(nodes: Vec<(NodeName, Facts)>) -> Result<Machines> {
    let convert = |(name, facts): (NodeName, Facts)| {
        let hardware = facts::hardware(&facts).with_context(|| format!("the facts of {name}"))?;
        Ok((name, hardware))
    };
    nodes.into_iter().map(convert).collect()
}

pub(super) fn read_machines(paths: &[PathBuf]) -> Result<Machines> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        for entry in
            fs::read_dir(path).with_context(|| format!("cannot list {}", path.display()))?
        {
            let file = entry?.path();
            if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
                files.push(file);
            }
        }
    }
    let mut machines = Machines::new();
    for file in files {
        let (name, hardware) = read_machine(&file).with_context(|| file.display().to_string())?;
        if machines.insert(name.clone(), hardware).is_some() {
            bail!("{}: another file also names the node {name}", file.display());
        }
    }
    Ok(machines)
}

fn read_machine(path: &Path) -> Result<(NodeName, Hardware)> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.parse().context("the file's name must be its node's")?;
    let text = read_text(path, MAX_FACTS_FILE_BYTES)?;
    let facts: Facts = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .context("not the output of `muster-agent facts`")?;
    ensure!(
        facts.cpu.is_some() || !facts.faults.is_empty(),
        "not the output of `muster-agent facts`: it has no `cpu`"
    );
    Ok((name, facts::hardware(&facts)?))
}

pub(super) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, "larger than the limit of {} MiB", max_bytes >> 20);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
