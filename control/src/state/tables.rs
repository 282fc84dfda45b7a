//! Everything that is stored. A table's name and its values' keys are part of the stored format.

use std::sync::Arc;

use anyhow::{Context, bail};
use muster_plan::{
    intent::{Deployment, Intent},
    planner::{ClusterPlan, Plan, Release},
    resources::{Profile, Resource},
};

use super::{
    credentials::{ApiKey, JoinToken},
    events::Event,
    nodes::NodeRecord,
    packed_facts::PackedFacts,
    secrets::{ClusterSecrets, Secret},
    table::Table,
};
use crate::{
    ca::StoredCa,
    store::{Change, Row},
};

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $value:ty,)*) => {
        #[derive(Default)]
        pub struct Tables { $($(#[$doc])* pub $name: Table<$value>,)* }

        impl Tables {
            pub fn load(rows: Vec<Row>) -> anyhow::Result<Self> {
                let mut tables = Self::default();
                for Row { kind, key, value } in rows {
                    match kind.as_str() {
                        $(stringify!($name) => tables.$name.load(key.clone(), value),)*
                        _ => bail!("a newer Muster wrote the store: it holds `{kind}`"),
                    }
                    .with_context(|| format!("cannot read the stored record {kind}/{key}"))?;
                }
                Ok(tables)
            }

            pub fn changes(&self) -> Vec<Change> {
                std::iter::empty()$(.chain(self.$name.changes(stringify!($name))))*.collect()
            }

            pub fn settle(&mut self) {
                $(self.$name.settle();)*
            }

            pub fn roll_back(&mut self) {
                $(self.$name.roll_back();)*
            }
        }
    };
}

tables! {
    authorities: StoredCa,
    counters: u64,
    /// By `Kind name`.
    resources: Resource,
    /// The resources that the git branch holds, by the same key.
    from_git: (),
    profile_versions: Vec<Arc<Profile>>,
    deployments: Arc<Deployment>,
    cluster_plans: ClusterPlan,
    releases: Release,
    nodes: NodeRecord,
    observed_facts: PackedFacts,
    accepted_facts: PackedFacts,
    /// Machines that an admin powered off, with the boot that this ended.
    held_off: String,
    /// By id.
    tokens: JoinToken,
    keys: ApiKey,
    secrets: Secret,
    /// By cluster name.
    cluster_secrets: ClusterSecrets,
    /// By number, padded to sort.
    events: Event,
}

const GENERATION: &str = "generation";

fn named<V: Clone, K: std::str::FromStr + Ord>(
    table: &Table<V>,
) -> Result<std::collections::BTreeMap<K, V>, K::Err> {
    table.iter().map(|(key, value)| Ok((key.parse()?, value.clone()))).collect()
}

impl Tables {
    pub(super) fn intent(&self) -> anyhow::Result<Intent> {
        let mut intent = Intent {
            profile_versions: named(&self.profile_versions)?,
            deployments: named(&self.deployments)?,
            ..Intent::default()
        };
        self.resources.values().for_each(|resource| intent.resources.insert(resource.clone()));
        Ok(intent)
    }

    pub(super) fn put_intent(&mut self, intent: &Intent) {
        let resources: Vec<_> = intent.resources.iter().collect();
        self.resources.mirror(resources.iter().map(|it| (it.id().to_string(), it)));
        // Maps compare equal in any order, but a new version always changes the list's length.
        for (name, versions) in &intent.profile_versions {
            if self.profile_versions.get(&**name).is_none_or(|old| old.len() != versions.len()) {
                let newest = Resource::Profile(versions[versions.len() - 1].clone());
                self.resources.insert(&newest.id().to_string(), newest);
            }
        }
        self.profile_versions.mirror(&intent.profile_versions);
        self.deployments.mirror(&intent.deployments);
        self.from_git.retain(|key, ()| self.resources.contains_key(key));
    }

    pub(super) fn plan(&self) -> anyhow::Result<Plan> {
        Ok(Plan {
            generation: self.counters.get(GENERATION).copied().unwrap_or_default(),
            clusters: named(&self.cluster_plans)?,
            releasing: named(&self.releases)?,
        })
    }

    pub(super) fn put_plan(&mut self, plan: &Plan) {
        self.counters.set(GENERATION, plan.generation);
        self.cluster_plans.mirror(&plan.clusters);
        self.releases.mirror(&plan.releasing);
    }
}
