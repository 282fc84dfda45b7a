//! Profiles as a member gets them.

use std::{collections::BTreeMap, sync::Arc};

use muster_model::{
    intent::form::{self, Field},
    names::Name,
    resources::{InputType, Kind, Profile, Resource, plain_text, suggestion},
};
use muster_plan::{machines_held, obstacle};
use muster_proto::v1::*;
use serde_json::Value;

use super::{Caller, change, clusters, texts};
use crate::{
    error::{Error, Result},
    manifest,
    state::{State, credentials::Scope, events::Event},
};

fn visible<'a>(state: &'a State, caller: &Caller) -> impl Iterator<Item = &'a Arc<Profile>> {
    state.intent.resources.profiles.values().filter(|profile| match &caller.scope {
        Scope::Project(project) => profile.is_open_to(project),
        _ => caller.sees_all(),
    })
}

fn project_of(caller: &Caller) -> Option<&Name> {
    match &caller.scope {
        Scope::Project(project) => Some(project),
        _ => None,
    }
}

pub fn is_closed_to(state: &State, caller: &Caller, profile: &Name) -> bool {
    project_of(caller).is_some_and(|project| state.intent.is_closed_to(profile, project))
}

/// The versions of a profile that the caller's clusters are on.
fn versions_in_use(state: &State, caller: &Caller, profile: &str) -> Vec<u32> {
    (state.intent.deployments.iter())
        .filter(|(name, deployment)| caller.sees(name, deployment.project()))
        .map(|(_, deployment)| deployment.current())
        .filter(|revision| *revision.spec.profile == *profile)
        .map(|revision| revision.profile_version)
        .collect()
}

/// A profile that is closed to a project exists for it only while it has a cluster there.
pub fn find<'a>(
    state: &'a State,
    caller: &Caller,
    name: &str,
    version: Option<u32>,
) -> Result<(u32, &'a Arc<Profile>)> {
    let in_use = || {
        let profile = state.intent.resources.profiles.get(name)?;
        (!versions_in_use(state, caller, name).is_empty()).then_some(profile)
    };
    let open = visible(state, caller).find(|profile| *profile.name == *name);
    let newest = open.or_else(in_use).ok_or_else(|| {
        let advice = suggestion(name, visible(state, caller).map(|profile| &profile.name));
        Error::NotFound(format!("there is no profile {name}{advice}"))
    })?;
    state.intent.profile(&newest.name, version).map_err(Error::NotFound)
}

fn summary(state: &State, version: u32, profile: &Profile) -> ProfileSummary {
    let retired = state.intent.retired_versions.get(&profile.name);
    ProfileSummary {
        retired_versions: retired.into_iter().flatten().copied().collect(),
        name: profile.name.to_string(),
        version,
        display_name: profile.display_name.clone(),
        description: profile.description.clone(),
        icon: profile.icon.clone(),
        allocation: profile.allocation.to_string(),
        labels: profile.labels.clone(),
        managed_by_git: clusters::is_managed_by_git(state, Kind::Profile, &profile.name),
    }
}

pub fn list(state: &State, caller: &Caller, _: ListProfilesRequest) -> Result<ProfileList> {
    let version = |profile: &Profile| state.intent.profile_versions[&profile.name].len() as u32;
    let profiles = visible(state, caller).map(|profile| summary(state, version(profile), profile));
    Ok(ProfileList { profiles: profiles.collect() })
}

pub fn get(state: &State, caller: &Caller, request: GetProfileRequest) -> Result<ProfileForm> {
    let GetProfileRequest { name, mut version, cluster } = request;
    let name = &find(state, caller, &name, version)?.1.name;
    let closed = is_closed_to(state, caller, name);
    if closed {
        let own = versions_in_use(state, caller, name).into_iter();
        let shown = own.filter(|own| version.is_none_or(|asked| asked == *own)).max();
        let why = || format!("{name} is closed to your project, but for the versions that it runs");
        version = Some(shown.ok_or_else(|| Error::Denied(why()))?);
    }
    let (version, profile) = find(state, caller, name, version)?;
    let form = if cluster.is_empty() {
        filled_in(state, version, profile, project_of(caller), &BTreeMap::new())?
    } else {
        let spec = &clusters::find(state, caller, &cluster)?.1.current().spec;
        filled_in(state, version, profile, spec.project.as_ref(), &spec.inputs)?
    };
    Ok(ProfileForm { closed, ..form })
}

pub fn retire(state: &mut State, caller: &Caller, request: RetireProfileRequest) -> Result<Done> {
    let RetireProfileRequest { name, version, undo } = request;
    let name = find(state, caller, &name, Some(version))?.1.name.clone();
    let (action, now) = match undo {
        true => ("profile.reinstated", "in service"),
        false => ("profile.retired", "retired"),
    };
    let mut notes = vec![format!("version {version} of {name} is {now}")];
    if state.intent.is_retired(&name, version) == undo {
        let mut intent = state.intent.clone();
        intent.set_retired(&name, version, !undo).map_err(Error::NotFound)?;
        state.set_intent(intent);
        state.record(Event::new(action, &notes[0]).by(&caller.name));
    }
    let deployments = state.intent.deployments.iter();
    let on_it = deployments.filter(|(_, deployment)| deployment.current().is_on(&name, version));
    let on_it = texts(on_it.map(|(cluster, _)| cluster));
    if !undo && !on_it.is_empty() {
        notes.push(format!("these stay on it until they are updated: {}", on_it.join(", ")));
    }
    Ok(Done { notes })
}

/// A version as it was written.
pub fn export(state: &State, caller: &Caller, name: &str, version: u32) -> Result<String> {
    let (_, profile) = find(state, caller, name, Some(version))?;
    manifest::to_yaml([Resource::Profile(profile.clone())])
}

pub fn diff(state: &State, caller: &Caller, request: DiffProfileRequest) -> Result<ProfileDiff> {
    let name = &find(state, caller, &request.name, None)?.1.name;
    let to = request.to.unwrap_or(state.intent.profile_versions[name].len() as u32);
    let from = request.from.unwrap_or(to.saturating_sub(1).max(1));
    let [old, new] = [from, to].map(|version| export(state, caller, name, version));
    Ok(ProfileDiff { from, to, diff: change::diff(&old?, &new?, name) })
}

pub fn preview(state: &State, version: u32, profile: &Profile) -> Result<ProfileForm> {
    filled_in(state, version, profile, None, &BTreeMap::new())
}

/// `own` are the inputs that a cluster has set.
fn filled_in(
    state: &State,
    version: u32,
    profile: &Profile,
    project: Option<&Name>,
    own: &BTreeMap<String, Value>,
) -> Result<ProfileForm> {
    let resolved = form::resolve(profile, &BTreeMap::new()).map_err(Error::Invalid)?;
    let roles = ["head", "login"].into_iter().chain(resolved.pools.keys().map(|pool| &**pool));
    let nodes = roles.zip(resolved.demands()).map(|(role, (sku, count))| {
        let quota = project.zip(sku).and_then(|(project, sku)| quota(state, project, sku));
        Seats {
            role: role.to_owned(),
            sku: sku.map(Name::to_string),
            count: plain_text(&count.into()),
            free: free_nodes(state, sku),
            quota: quota.map(|(most, _)| most),
            quota_used: quota.map_or(0, |(_, used)| used),
        }
    });
    let fields = form::fields(profile);
    let is_taken = |key: &str| fields.iter().any(|field| field.settable && field.is_called(key));
    Ok(ProfileForm {
        profile: Some(summary(state, version, profile)),
        readme: profile.readme.clone(),
        inputs: fields.iter().map(|field| form_field(field, own)).collect(),
        nodes: nodes.collect(),
        dropped_inputs: texts(own.keys().filter(|key| !is_taken(key))),
        closed: false,
    })
}

/// The most that the project may have, and how much of that is spoken for.
fn quota(state: &State, project: &Name, sku: &Name) -> Option<(u32, u32)> {
    let most = *state.intent.resources.projects.get(&**project)?.quotas.get(sku)?;
    let held = machines_held(state.world(&state.intent), &state.plan, project, sku) as u64;
    let used = held.max(state.intent.nodes_asked(project, sku));
    Some((most, used.try_into().unwrap_or(u32::MAX)))
}

fn free_nodes(state: &State, sku: Option<&Name>) -> u32 {
    let sku = sku.and_then(|sku| state.intent.resources.skus.get(&**sku));
    let free = state.inventory.iter().filter(|(name, node)| {
        obstacle(&state.plan, name, node).is_none()
            && sku.is_none_or(|sku| sku.requires.fits(node.hardware(), &node.labels))
            && state.membership(name).is_none()
            && !state.plan.releasing.contains_key(name)
            && !state.plan.orphans.contains_key(name)
    });
    free.count() as u32
}

fn form_field(field: &Field, own: &BTreeMap<String, Value>) -> FormField {
    let value = own.iter().find(|(key, _)| field.settable && field.is_called(key));
    let input = field.input;
    let is_secret = field.value_type == InputType::Secret;
    let shown = |value| if is_secret { clusters::MASK.to_owned() } else { plain_text(value) };
    FormField {
        name: field.name.to_owned(),
        alias: input.alias.clone(),
        label: if input.label.is_empty() { field.name } else { &input.label }.to_owned(),
        tooltip: input.tooltip.clone(),
        section: input.section.clone(),
        section_description: input.section_description.clone(),
        r#type: field.value_type.to_string(),
        default: field.default.as_ref().map(shown),
        value: value.map(|(_, value)| shown(value)),
        settable: field.settable,
        required: input.required,
        choices: input.choices.clone(),
        rules: input.rules(),
        sets: input.sets.clone(),
    }
}
