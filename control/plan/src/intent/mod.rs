//! What admins and members have asked for, and the rules for changing it.

mod check;
pub mod form;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    names::{Name, NodeName},
    resources::{Cluster, Kind, Profile, Resource, ResourceId, Resources, suggestion},
    units::Timestamp,
};

pub use check::slurm_command as check_slurm_command;

const REVISIONS_KEPT: usize = 100;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Intent {
    pub resources: Resources,
    /// Every version of each profile; the first is version 1.
    pub profile_versions: BTreeMap<Name, Vec<Arc<Profile>>>,
    /// One for each Cluster resource, and for each deleted one that still has work to finish.
    pub deployments: BTreeMap<Name, Arc<Deployment>>,
}

/// A cluster's life: what it was asked to be, then and now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// Tells it from an earlier cluster of the same name.
    pub id: String,
    pub created: Timestamp,
    /// Never empty; the last is in force.
    pub revisions: Vec<Revision>,
    /// The last revision's profile, with its inputs in place.
    pub profile: Arc<Profile>,
    /// Machines that must leave and stay out.
    pub replacing: BTreeSet<NodeName>,
    pub create_hook_done: bool,
    pub deletion: Option<Deletion>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u32,
    pub spec: Arc<Cluster>,
    pub profile_version: u32,
    pub stamp: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Deletion {
    pub asked: Timestamp,
    pub force: bool,
}

/// Who made a change, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub by: String,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{resource}: {why}")]
pub struct Refusal {
    pub resource: ResourceId,
    pub why: String,
}

impl Deployment {
    pub fn current(&self) -> &Revision {
        self.revisions.last().expect("a deployment has a revision")
    }

    pub fn project(&self) -> Option<&Name> {
        self.current().spec.project.as_ref()
    }
}

/// Each method may leave a half-made change behind when it refuses: work on a clone.
impl Intent {
    /// Creates or updates resources, deletes others, and checks that the whole still holds.
    pub fn apply(
        &mut self,
        mut resources: Vec<Resource>,
        deletions: &[ResourceId],
        stamp: &Stamp,
    ) -> Result<(), Refusal> {
        let before = self.clone();
        resources.sort_by_key(|resource| resource.id().kind);
        for resource in resources {
            let id = resource.id();
            self.put(resource, stamp).map_err(|why| Refusal { resource: id, why })?;
        }
        for id in deletions {
            self.delete(id, stamp.at).map_err(|why| Refusal { resource: id.clone(), why })?;
        }
        check::whole(self, &before)
    }

    /// Changes one cluster, to the given version of its profile or else to the one that it asks for.
    pub fn revise(
        &mut self,
        spec: &Cluster,
        profile_version: Option<u32>,
        stamp: &Stamp,
    ) -> Result<(), Refusal> {
        let before = self.clone();
        self.put_cluster(spec, profile_version, stamp)
            .map_err(|why| Refusal { resource: ResourceId::new(Kind::Cluster, &spec.name), why })?;
        check::whole(self, &before)
    }

    pub fn profile(
        &self,
        name: &Name,
        version: Option<u32>,
    ) -> Result<(u32, &Arc<Profile>), String> {
        let versions = self.profile_versions.get(name).ok_or_else(|| {
            format!("there is no profile {name}{}", suggestion(name, self.profile_versions.keys()))
        })?;
        let newest = versions.len() as u32;
        let version = version.unwrap_or(newest);
        let profile = version.checked_sub(1).and_then(|index| versions.get(index as usize));
        let missing = || format!("profile {name} has versions 1 to {newest}, not {version}");
        Ok((version, profile.ok_or_else(missing)?))
    }

    fn put(&mut self, resource: Resource, stamp: &Stamp) -> Result<(), String> {
        match &resource {
            Resource::Cluster(spec) if self.is_unchanged(spec) => return Ok(()),
            Resource::Cluster(spec) => return self.put_cluster(spec, None, stamp),
            Resource::Profile(profile) => {
                form::check(profile)?;
                check::profile(&form::resolve(profile, &BTreeMap::new())?)?;
                let versions = self.profile_versions.entry(profile.name.clone()).or_default();
                // The order of pools matters, and maps compare equal in any order.
                let is_same = |last: &Arc<Profile>| {
                    last == profile && last.pools.keys().eq(profile.pools.keys())
                };
                if !versions.last().is_some_and(is_same) {
                    versions.push(profile.clone());
                }
            }
            _ => {}
        }
        self.resources.insert(resource);
        Ok(())
    }

    /// A file that says what it said before must not move its cluster to a newer profile.
    fn is_unchanged(&self, spec: &Cluster) -> bool {
        let Some(stored) = self.resources.clusters.get(&*spec.name) else { return false };
        let version = self.deployments[&spec.name].current().profile_version;
        let profile = self.profile(&spec.profile, Some(version));
        let inputs = profile.and_then(|(_, profile)| form::accept(profile, &spec.inputs));
        inputs.is_ok_and(|inputs| **stored == Cluster { inputs, ..spec.clone() })
    }

    fn put_cluster(
        &mut self,
        spec: &Cluster,
        profile_version: Option<u32>,
        stamp: &Stamp,
    ) -> Result<(), String> {
        let (profile_version, template) =
            self.profile(&spec.profile, profile_version.or(spec.profile_version))?;
        let spec =
            Arc::new(Cluster { inputs: form::accept(template, &spec.inputs)?, ..spec.clone() });
        let profile = Arc::new(form::resolve(template, &spec.inputs)?);
        check::profile(&profile)?;
        check::users(&spec, &profile)?;

        let mut revision = Revision { number: 1, spec, profile_version, stamp: stamp.clone() };
        let name = revision.spec.name.clone();
        let mut deployment = match self.deployments.get(&name) {
            Some(old) if old.deletion.is_some() => return Err("is still being deleted".into()),
            Some(old) if old.project() != revision.spec.project.as_ref() => {
                return Err("a cluster cannot move to another project".into());
            }
            Some(old) => {
                let last = old.current();
                if last.spec == revision.spec && last.profile_version == profile_version {
                    return Ok(());
                }
                revision.number = last.number + 1;
                Deployment { profile, ..Deployment::clone(old) }
            }
            None => Deployment {
                id: format!("{name}-{:x}", stamp.at.0),
                created: stamp.at,
                revisions: Vec::new(),
                create_hook_done: profile.hooks.create.is_none(),
                profile,
                replacing: BTreeSet::new(),
                deletion: None,
            },
        };
        let (_, newest) = self.profile(&revision.spec.profile, None)?;
        if let Some(project) = revision.spec.project.as_ref().filter(|it| !newest.is_open_to(it)) {
            return Err(format!("project {project} may not use profile {}", newest.name));
        }
        self.resources.insert(Resource::Cluster(revision.spec.clone()));
        deployment.revisions.push(revision);
        deployment.revisions.drain(..deployment.revisions.len().saturating_sub(REVISIONS_KEPT));
        self.deployments.insert(name, Arc::new(deployment));
        Ok(())
    }

    fn delete(&mut self, id: &ResourceId, now: Timestamp) -> Result<(), String> {
        match self.resources.get(id).ok_or("does not exist")? {
            Resource::Profile(profile) => drop(self.profile_versions.remove(&profile.name)),
            Resource::Cluster(spec) => self.delete_cluster(&spec.name, now, false),
            _ => {}
        }
        self.resources.remove(id);
        Ok(())
    }

    /// Starts a deletion, or makes a started one forced.
    pub fn delete_cluster(&mut self, name: &Name, asked: Timestamp, force: bool) {
        self.resources.clusters.remove(&**name);
        if let Some(deployment) = self.deployments.get_mut(name).map(Arc::make_mut)
            && deployment.deletion.is_none_or(|earlier| force && !earlier.force)
        {
            deployment.deletion = Some(Deletion { asked, force });
        }
    }
}
