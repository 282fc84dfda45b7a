//! Nodes' disks: what agents say of them, whose data they hold, and wiping one on request.

use std::sync::Arc;

use muster_plan::{
    machine::{Content, Disk},
    names::{Name, NodeName},
    units::Mebibytes,
};
use muster_proto::v1::{
    DiskList, DiskState, Done, ExecRequest, ListDisksRequest, NodeDisk, WipeDiskRequest,
};

use crate::{
    api::{Caller, on_node},
    error::{Error, Result},
    server::Control,
    state::{State, events::Event},
};

/// Marks the file systems that Muster made. The UUID says for which cluster.
pub(super) const LABEL: &str = "muster-cluster";
const MAX_DISKS: usize = 512;
const MAX_TEXT_CHARS: usize = 128;
const WIPE_SECONDS: u32 = 60;

/// The UUID of a cluster's file system, so that one step both formats a disk and claims it.
pub(super) fn volume_uuid(cluster_id: &str) -> String {
    let hex = muster_proto::digest(cluster_id.as_bytes());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

pub fn from_wire(disks: &[DiskState]) -> Vec<Disk> {
    let text = |text: &str| text.chars().filter(|c| !c.is_control()).take(MAX_TEXT_CHARS).collect();
    let disk = |disk: &DiskState| Disk {
        name: text(&disk.name),
        serial: text(&disk.serial),
        model: text(&disk.model),
        size: Mebibytes(disk.size_bytes >> 20),
        content: match disk.content.as_str() {
            "" => Content::Blank,
            _ if disk.label == LABEL => Content::Cluster(text(&disk.uuid)),
            other => Content::Foreign(text(other)),
        },
    };
    disks.iter().take(MAX_DISKS).map(disk).collect()
}

impl State {
    fn disks_of(&self, name: &NodeName) -> Result<&[Disk]> {
        let progress = self.inventory[name].progress.as_ref();
        Ok(&progress.ok_or_else(|| Error::Conflict(format!("{name} is offline")))?.disks)
    }

    fn cluster_on(&self, disk: &Disk) -> Option<&Name> {
        let Content::Cluster(uuid) = &disk.content else { return None };
        let mut clusters = self.intent.deployments.iter();
        clusters.find(|(_, it)| volume_uuid(&it.id) == *uuid).map(|(name, _)| name)
    }
}

pub fn list(state: &State, _: &Caller, request: ListDisksRequest) -> Result<DiskList> {
    let mut nodes = match request.machines.as_str() {
        "" => state.sessions.keys().cloned().collect(),
        hostlist => state.nodes_named(hostlist)?,
    };
    nodes.sort();
    let mut disks = Vec::new();
    for node in nodes {
        disks.extend(state.disks_of(&node)?.iter().map(|disk| NodeDisk {
            node: node.to_string(),
            name: disk.name.clone(),
            size_mib: disk.size.0,
            model: disk.model.clone(),
            serial: disk.serial.clone(),
            content: match (&disk.content, state.cluster_on(disk)) {
                (_, Some(cluster)) => format!("cluster {cluster}"),
                (Content::Cluster(_), None) => "a deleted cluster".to_owned(),
                (Content::Foreign(kind), None) => kind.clone(),
                (Content::Blank, None) => "blank".to_owned(),
            },
        }));
    }
    Ok(DiskList { disks })
}

pub async fn wipe(
    control: &Arc<Control>,
    caller: Caller,
    request: WipeDiskRequest,
) -> Result<Done> {
    let accepted = control.hub.write(move |state| {
        let [node] = &state.nodes_named(&request.node)?[..] else {
            return Err(Error::Invalid("name one node".to_owned()));
        };
        let name = request.disk.trim_start_matches("/dev/");
        let disk = state.disks_of(node)?.iter().find(|disk| disk.name == name).cloned();
        let missing =
            || format!("{node} has no disk {name:.40?}; `muster machine disks` lists them");
        let disk = disk.ok_or_else(|| Error::NotFound(missing()))?;
        if let Some(cluster) = state.cluster_on(&disk) {
            let why = format!(
                "{name} of {node} holds the state and homes of {cluster}: delete that first"
            );
            return Err(Error::Conflict(why));
        }
        let message = format!("wiping {name} of {node}, serial {:?}", disk.serial);
        state.record(Event::new("disk.wipe", message).on(&[node]).by(&caller.name));
        Ok((node.clone(), disk))
    });
    let (node, Disk { name, serial, content, .. }) = accepted.await?;
    let note = format!("{name} of {node} is blank");
    let uuid = if let Content::Cluster(uuid) = content { uuid } else { String::new() };
    let wipe_disk = Some(DiskState { name, serial, uuid, ..DiskState::default() });
    on_node(
        control,
        node,
        ExecRequest { wipe_disk, timeout_seconds: WIPE_SECONDS, ..ExecRequest::default() },
    )
    .await?;
    Ok(Done { notes: vec![note] })
}
