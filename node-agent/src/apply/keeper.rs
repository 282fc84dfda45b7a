//! Decides which assignment the machine follows: the newest, unless the head's trial refuses it.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{Assignment, Blob, Membership, Status};
use prost::Message;

use super::{Options, config, files, head, host, machine::Machine, role::Role, slurm, steps};
use crate::links::Desired;

pub struct Keeper {
    machine: Machine,
    /// The newest assignment from the control plane.
    heard: Option<Arc<Desired>>,
    /// What the machine runs, without the head's orders. It is kept on disk, so that a node comes
    /// back from a power cut even while the control plane is down.
    accepted: Option<Desired>,
    config_error: String,
    config_blocked: String,
    waits: Vec<String>,
}

impl Keeper {
    pub fn open(options: &Options, node_name: String) -> Result<Self> {
        let machine = Machine::open(options, node_name)?;
        let saved = fs::read(saved_path(&machine)).ok();
        let accepted = saved.and_then(|bytes| Assignment::decode(&*bytes).ok()).map(|it| Desired {
            generation: 0,
            membership: it.membership,
            blobs: it.blobs.into_iter().map(|blob| (blob.digest, blob.content)).collect(),
        });
        Ok(Self {
            machine,
            heard: None,
            accepted,
            config_error: String::new(),
            config_blocked: String::new(),
            waits: Vec::new(),
        })
    }

    pub fn apply(&mut self, heard: Option<Arc<Desired>>, not_ready: Vec<String>) {
        let is_first = self.heard.is_none();
        let is_new = heard.as_ref().map(Arc::as_ptr) != self.heard.as_ref().map(Arc::as_ptr);
        let was_settled = !is_first && !self.is_waiting() && !self.has_lost_a_daemon();
        if is_new {
            self.config_error.clear();
        }
        (self.heard, self.machine.not_ready) = (heard, not_ready);

        let waits = match (self.accept(), &self.accepted) {
            (Err(error), _) => vec![format!("{error:#}")],
            // New orders alone must reach Slurm without delay.
            (Ok(false), _) if is_new && was_settled => return,
            (Ok(_), Some(Desired { membership: Some(member), blobs, .. })) => {
                steps::apply(&mut self.machine, member, blobs)
            }
            (Ok(_), _) => {
                let named = host::set_name(&self.machine);
                named.err().map(|error| format!("{error:#}")).into_iter().collect()
            }
        };
        for wait in waits.iter().filter(|wait| !self.waits.contains(wait)) {
            tracing::warn!("waiting: {wait}");
        }
        self.waits = waits;
    }

    /// Takes over what was heard. Returns whether the machine has anything new to do.
    fn accept(&mut self) -> Result<bool> {
        self.config_blocked.clear();
        let Some(heard) = self.heard.clone() else { return Ok(false) };
        let held = &self.machine.record.cluster_id;
        if !held.is_empty() && heard.membership.as_ref().is_none_or(|it| it.cluster_id != *held) {
            self.forget()?;
            steps::release(&mut self.machine).context("leaving the cluster")?;
            tracing::info!("left the cluster");
        }
        let Some(member) = &heard.membership else { return Ok(false) };
        let member = Membership { head_orders: None, ..member.clone() };
        let old = self.accepted.as_ref().and_then(|it| it.membership.as_ref());
        if old == Some(&member) || !self.config_error.is_empty() {
            return Ok(false);
        }
        ensure!(!member.cluster_id.is_empty(), "the assignment names no cluster");
        let held = old.zip(self.accepted.as_ref().map(|accepted| &accepted.blobs));
        if let Some(new) = heard.membership.as_ref().filter(|new| new.head)
            && let Err(error) = head::guard(&self.machine, held, new, &heard.blobs)
        {
            self.config_blocked = format!("{error:#}");
            return Ok(false);
        }
        if member.head
            && old.is_none_or(|old| config::digest(old) != config::digest(&member))
            && let Err(error) = head::try_config(&self.machine, &member, &heard.blobs)
        {
            self.config_error = format!("{error:#}");
            tracing::warn!("the new config is refused: {}", self.config_error);
            return Ok(false);
        }

        self.machine.record.cluster_id.clone_from(&member.cluster_id);
        self.machine.record.managed = self.machine.managed;
        self.machine.save()?;
        let blobs = (heard.blobs.iter())
            .map(|(digest, content)| Blob { digest: digest.clone(), content: content.clone() });
        let saved = Assignment {
            membership: Some(member),
            blobs: blobs.collect(),
            ..Assignment::default()
        };
        files::replace(&saved_path(&self.machine), &saved.encode_to_vec(), 0o600, None)?;
        let (membership, blobs) = (saved.membership, heard.blobs.clone());
        self.accepted = Some(Desired { generation: 0, membership, blobs });
        Ok(true)
    }

    fn forget(&mut self) -> Result<()> {
        self.accepted = None;
        files::remove(&saved_path(&self.machine))
    }

    pub fn stop(mut self) -> Result<()> {
        self.forget()?;
        self.machine.stop_all()?;
        if !self.machine.managed {
            slurm::end_jobs(&self.machine.paths)?;
        }
        self.machine.paths.remove_alias()
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty() || !self.config_blocked.is_empty()
    }

    pub fn has_lost_a_daemon(&self) -> bool {
        self.machine.has_lost_a_daemon()
    }

    pub fn status(&self) -> Status {
        Status {
            disks: Vec::new(),
            set_aside: Vec::new(),
            can_erase: false,
            generation: self.heard.as_ref().map_or(0, |it| it.generation),
            cluster_id: self.machine.record.cluster_id.clone(),
            waiting_for: self.waits.clone(),
            config_error: self.config_error.clone(),
            config_blocked: self.config_blocked.clone(),
            ssh_host_keys: self.machine.ssh_host_keys.clone(),
            ..Status::default()
        }
    }

    pub fn role(&self) -> Option<Role> {
        let accepted = self.accepted.as_ref()?;
        Some(Role::of(&self.machine, accepted.membership.as_ref()?, &accepted.blobs))
    }

    pub fn slurmctld_loads(&self) -> tokio::sync::watch::Receiver<()> {
        self.machine.slurmctld_loads.subscribe()
    }
}

fn saved_path(machine: &Machine) -> PathBuf {
    machine.paths.own.join("assignment.pb")
}
