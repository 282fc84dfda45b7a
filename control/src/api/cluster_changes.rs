//! Creating, changing and deleting one cluster.

use std::{collections::BTreeMap, sync::Arc};

use muster_plan::{
    intent::form,
    inventory::name_jobs,
    names::{Name, NodeName},
    resources::{self, Kind, ResourceId, Role},
};
use muster_proto::v1::{
    Changes, CreateClusterRequest, DeleteClusterRequest, RollBackClusterRequest,
    UpdateClusterRequest,
};

use super::{Caller, change::Change, clusters::find, optional, profiles};
use crate::{
    error::{Error, Result},
    state::{State, credentials::Scope},
};

fn change_of<'a>(state: &State, caller: &'a Caller, name: &Name) -> Change<'a> {
    Change { named: vec![ResourceId::new(Kind::Cluster, name)], ..Change::new(state, caller) }
}

/// Puts typed inputs over the ones that `spec` has, and makes that the cluster's next revision.
fn revise(
    state: &State,
    change: &mut Change,
    mut spec: resources::Cluster,
    version: Option<u32>,
    typed: BTreeMap<String, String>,
    unset: &[String],
) -> Result<()> {
    let (_, profile) =
        profiles::find(state, change.caller, &spec.profile, version.or(spec.profile_version))?;
    let fields = form::fields(profile);
    for key in typed.keys().chain(unset) {
        // An input that the profile has dropped can still be unset.
        let was_set = spec.inputs.remove(key).is_some() && unset.contains(key);
        match form::find(&fields, key) {
            Ok(field) => drop(spec.inputs.remove(field.name)),
            Err(_) if was_set => {}
            Err(why) => return Err(Error::Invalid(format!("Cluster {}: {why}", spec.name))),
        }
    }
    if let Some(dropped) = spec.inputs.keys().find(|key| form::find(&fields, key).is_err()) {
        let why = format!("this version of {} has no input `{dropped}`", spec.profile);
        return Err(Error::Invalid(format!("{why}: add --unset {dropped}")));
    }
    spec.inputs.extend(typed.into_iter().map(|(key, text)| (key, text.into())));
    change.seal_inputs(state, &mut spec, profile)?;
    let stamp = change.stamp();
    Ok(change.intent.revise(&spec, version, &stamp)?)
}

pub fn create(
    state: &mut State,
    caller: &Caller,
    request: CreateClusterRequest,
) -> Result<Changes> {
    let name: Name = request.name.parse()?;
    let project = match (&caller.scope, optional::<Name>(&request.project)?) {
        (Scope::Project(own), Some(other)) if *own != other => {
            return Err(Error::Denied(format!(
                "{} is a member of {own}, not of {other}",
                caller.name
            )));
        }
        (Scope::Project(own), _) => Some(own.clone()),
        (_, project) => project,
    };
    if state.intent.deployments.contains_key(&name) {
        return Err(Error::Exists(format!("the cluster name {name} is taken")));
    }
    let mut change = change_of(state, caller, &name);
    let spec = resources::Cluster {
        name,
        profile: request.profile.parse()?,
        profile_version: request.profile_version,
        project,
        inputs: BTreeMap::new(),
        users: Vec::new(),
        auth_domain: None,
        accounts: Vec::new(),
    };
    revise(state, &mut change, spec, None, request.inputs, &[])?;
    change.finish(state, request.dry_run)
}

pub fn update(
    state: &mut State,
    caller: &Caller,
    request: UpdateClusterRequest,
) -> Result<Changes> {
    let (name, deployment) = find(state, caller, &request.name)?;
    let current = deployment.current();
    let mut spec = resources::Cluster::clone(&current.spec);
    let other_profile = optional(&request.profile)?.filter(|profile| *profile != spec.profile);
    // Trading a machine should not bring a new profile version with it.
    let only_replaces = !request.replace.is_empty() && request.inputs.is_empty() && !request.unpin;
    let keeps_version = (request.keep_version || only_replaces)
        && other_profile.is_none()
        && request.profile_version.is_none();
    let is_pinned = !request.unpin && other_profile.is_none();
    spec.profile_version = request.profile_version.or(spec.profile_version.filter(|_| is_pinned));
    spec.profile = other_profile.unwrap_or(spec.profile);

    let mut change = change_of(state, caller, name);
    let version = keeps_version.then_some(current.profile_version);
    revise(state, &mut change, spec, version, request.inputs, &request.unset)?;
    let replaced = replaceable(state, name, &request.replace)?;
    if !replaced.is_empty() {
        let deployment = change.intent.deployments.get_mut(name).expect("it was just revised");
        Arc::make_mut(deployment).replacing.extend(replaced);
    }
    change.finish(state, request.dry_run)
}

fn replaceable(state: &State, cluster: &Name, hostlist: &str) -> Result<Vec<NodeName>> {
    let check = |name: String| {
        let name: NodeName = name.parse()?;
        match state.plan.clusters.get(cluster).and_then(|plan| plan.members.get(&name)) {
            None => Err(Error::NotFound(format!("{name} is not in {cluster}"))),
            Some(member) if member.role == Role::Head => Err(Error::Conflict(format!(
                "{name} is the head and holds Slurm's state, so it cannot be replaced"
            ))),
            Some(_) => Ok(name),
        }
    };
    muster_hostlist::expand(hostlist)?.into_iter().map(check).collect()
}

pub fn roll_back(
    state: &mut State,
    caller: &Caller,
    request: RollBackClusterRequest,
) -> Result<Changes> {
    let (name, deployment) = find(state, caller, &request.name)?;
    let (oldest, newest) = (deployment.revisions[0].number, deployment.current().number);
    let wanted = request.revision.unwrap_or(newest - 1);
    let revision = deployment.revisions.iter().find(|it| it.number == wanted).ok_or_else(|| {
        Error::NotFound(match request.revision {
            Some(_) => format!("{name} has revisions {oldest} to {newest}, not {wanted}"),
            None => format!("{name} has no earlier revision"),
        })
    })?;
    let mut change = change_of(state, caller, name);
    let stamp = change.stamp();
    change.intent.revise(&revision.spec, Some(revision.profile_version), &stamp)?;
    change.finish(state, request.dry_run)
}

pub fn delete(
    state: &mut State,
    caller: &Caller,
    request: DeleteClusterRequest,
) -> Result<Changes> {
    let (name, _) = find(state, caller, &request.name)?;
    muster_plan::services::check::deletion(&state.intent, name).map_err(Error::Conflict)?;
    let jobs = state.reports.get(name).and_then(|report| name_jobs(report.jobs.iter()));
    if let Some(jobs) = jobs.filter(|_| !request.force && !request.dry_run) {
        return Err(Error::Conflict(format!("{name} is running {jobs}; --force cancels them")));
    }
    let mut change = change_of(state, caller, name);
    change.intent.delete_cluster(name, crate::clock::now(), request.force);
    change.finish(state, request.dry_run)
}
