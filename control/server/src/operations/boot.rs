//! What an admin can ask about images and boots.

use std::{collections::BTreeSet, sync::Arc};

use muster_hostlist::fold;
use muster_model::{boot::ImageRef, names::NodeName, resources::Profile};
use muster_plan::Stage;
use muster_proto::v1::*;
use tokio::task::spawn_blocking;

use super::{Caller, nodes::kinds::OnWire};
use crate::{
    control::Control,
    drivers::images::{self, Store},
    error::{Error, Result},
    state::{State, events::Event},
};

fn nodes_on<'a>(state: &'a State, image: &ImageRef) -> Vec<&'a NodeName> {
    let nodes = state.inventory.iter();
    let running =
        nodes.filter(|(_, node)| node.booted.as_ref().is_some_and(|booted| booted.image == *image));
    running.map(|(name, _)| name).collect()
}

fn needed_by(state: &State, image: &ImageRef) -> Vec<String> {
    let names = |profile: &Profile| {
        let of_pools = profile.pools.values().flat_map(|pool| &pool.image);
        of_pools.chain(&profile.image).any(|named| named == image)
    };
    let resources = &state.intent.resources;
    let networks = (resources.networks.iter())
        .filter(|(_, it)| {
            it.provisioning.as_ref().is_some_and(|provisioning| provisioning.image == *image)
        })
        .map(|(name, _)| format!("network {name}"));
    let profiles = (resources.profiles.iter())
        .filter(|(_, profile)| names(profile))
        .map(|(name, _)| format!("profile {name}"));
    let running = nodes_on(state, image).into_iter().filter_map(|node| state.membership(node));
    let clusters: BTreeSet<_> = (state.intent.deployments.iter())
        .filter(|(_, deployment)| names(&deployment.profile))
        .map(|(name, _)| name)
        .chain(running.map(|(cluster, ..)| cluster))
        .collect();
    networks.chain(profiles).chain(clusters.iter().map(|name| format!("cluster {name}"))).collect()
}

async fn on_store<T: Send + 'static>(
    control: &Control,
    work: impl FnOnce(Store) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let store = Store::in_state_dir(&control.settings.state_dir);
    Ok(spawn_blocking(|| work(store)).await.map_err(anyhow::Error::from)??)
}

fn describe(state: &State, stored: images::Image) -> Image {
    let needed_by = needed_by(state, &stored.image);
    let nodes = fold(nodes_on(state, &stored.image));
    Image { needed_by, nodes, ..stored.into() }
}

pub async fn list_images(
    control: &Arc<Control>,
    _: Caller,
    _: ListImagesRequest,
) -> Result<ImageList> {
    let stored = on_store(control, |store| store.list()).await?;
    let list = |state: &State| {
        let images = stored.into_iter().map(|stored| describe(state, stored));
        Ok(ImageList { images: images.collect() })
    };
    control.hub.read(list).await
}

pub async fn remove_image(
    control: &Arc<Control>,
    caller: Caller,
    request: RemoveImageRequest,
) -> Result<Done> {
    let image: ImageRef = request.image.parse().map_err(Error::Invalid)?;
    let (checked, removed) = (image.clone(), image.clone());
    let check = move |state: &State| match needed_by(state, &checked).join(", ") {
        nobody if nobody.is_empty() => Ok(()),
        users => Err(Error::Conflict(format!("{checked} is needed by {users}"))),
    };
    control.hub.read(check).await?;
    if !on_store(control, move |store| store.remove(&removed)).await? {
        return Err(Error::NotFound(format!("there is no image {image}; see `muster image list`")));
    }
    let note = format!("{image} is removed");
    let record = move |state: &mut State| {
        state.record(Event::new("image.removed", &note).by(&caller.name));
        Ok(Done { notes: vec![note] })
    };
    control.hub.write(record).await
}

pub fn status(state: &State, _: &Caller, _: GetBootStatusRequest) -> Result<BootStatus> {
    let diskless = state.inventory.iter().filter(|(_, node)| node.booted.is_some());
    let names: BTreeSet<_> =
        diskless.map(|(name, _)| name).chain(state.plan.boots.attempts.keys()).collect();
    let machines = names.into_iter().map(|name| {
        let attempt = state.plan.boots.attempts.get(name);
        let booted = state.inventory.get(name).and_then(|node| node.booted.as_ref());
        let boot_state = state.presence(name).boot_state();
        MachineBoot {
            name: name.to_string(),
            stage: attempt.map_or(Stage::Enrolled, |it| it.stage).to_string().to_lowercase(),
            state: boot_state.to_string(),
            state_kind: boot_state.on_wire(),
            attempt: attempt.map(|attempt| attempt.number),
            image: booted.map(|booted| booted.image.to_string()),
            reason: attempt.and_then(|attempt| attempt.obstacle.clone()),
        }
    });
    Ok(BootStatus {
        problem: state.world(&state.intent).boot_problem(),
        machines: machines.collect(),
    })
}

pub fn approve(state: &mut State, caller: &Caller, request: ApproveBootsRequest) -> Result<Done> {
    let names = state.nodes_or_machines_named(&request.machines)?;
    state.approve_boots(&names);
    let mut notes = vec![format!("{}: the next boot within an hour is approved", fold(&names))];
    let is_declared = |name: &&NodeName| state.declared_tpm(name).is_some();
    let (declared, pinned): (Vec<_>, Vec<_>) =
        names.iter().filter(|name| state.expected_tpm(name).is_some()).partition(is_declared);
    if !pinned.is_empty() {
        notes.push(format!("{}: that boot may show another TPM, or none", fold(pinned)));
    }
    if !declared.is_empty() {
        notes.push(format!("{}: it must still show the declared `tpm_key`", fold(declared)));
    }
    state.record(Event::new("boot.approved", notes.join("; ")).on(&names).by(&caller.name));
    Ok(Done { notes })
}
