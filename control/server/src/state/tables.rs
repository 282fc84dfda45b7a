//! Everything that is stored. A table's name and its values' keys are part of the stored format.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail};
use muster_model::{
    intent::{Intent, Revision},
    inventory::Held,
    repair::ServiceRecord,
    resources::{Profile, Resource, Users},
    usage::Allocation,
};
use muster_plan::{ClusterPlan, Plan, Release, Repair, TestRun, Upkeep};
use schemars::{Schema, SchemaGenerator};

use super::{
    credentials::{ApiKey, JoinToken},
    events::Event,
    nodes::NodeRecord,
    quarantine::{Quarantine, RecordId},
    record::Record,
    secrets::{ClusterSecrets, Secret},
    table::Table,
};
use crate::{
    ca::StoredCa,
    store::{
        Change, Row,
        list_use::ListUse,
        migrate::{Migrated, migrate},
        records::{head::HeadRecord, intent as stored, lists},
    },
    wire::packed_facts::{AcceptedFacts, PackedFacts},
};

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $value:ty,)*) => {
        #[derive(Default)]
        pub struct Tables {
            $($(#[$doc])* pub $name: Table<$value>,)*
            pub quarantine: Quarantine,
            list_use: ListUse,
            /// What passed a check and waits for the commit, by kind and key.
            pending: BTreeMap<(&'static str, String), Option<Vec<u8>>>,
        }

        impl Tables {
            fn load_row(&mut self, Row { kind, key, value }: &Row) -> Option<anyhow::Result<()>> {
                Some(match kind.as_str() {
                    lists::KIND => self.list_use.load(key, value),
                    $(stringify!($name) => {
                        let loaded = self.$name.load(key, value, &mut self.list_use.lists);
                        self.list_use.note_loaded(stringify!($name), key);
                        loaded
                    })*
                    _ => return None,
                })
            }

            /// The shape of all that is stored, by kind.
            pub fn schemas(generator: &mut SchemaGenerator) -> BTreeMap<&'static str, Schema> {
                BTreeMap::from([
                    $((stringify!($name), <$value as Record>::schema(generator)),)*
                    (lists::KIND, generator.subschema_for::<lists::List>()),
                    ("on heads", generator.subschema_for::<HeadRecord>()),
                ])
            }

            /// Says whether the record was in sight.
            pub(super) fn hide(&mut self, record: &RecordId) -> bool {
                match record.kind.as_str() {
                    $(stringify!($name) => self.$name.quarantine(&record.key),)*
                    lists::KIND => false,
                    kind => unreachable!("there is no table {kind}"),
                }
            }

            /// Readies the edits since the last check for the commit, or takes all of them back if
            /// one could not be read again or would overwrite a quarantined record.
            pub fn check(&mut self) -> anyhow::Result<()> {
                // Nobody asks for these edits, so a refusal would only stop the server's own work.
                self.counters.spare_quarantined();
                self.deleted_clusters.spare_quarantined();
                self.boot_approvals.spare_quarantined();
                self.from_git.spare_quarantined();
                self.login_uids.spare_quarantined();
                self.given_ids.spare_quarantined();
                self.allocations.spare_quarantined();
                self.gpu_days.spare_quarantined();
                self.nfs_folders.spare_quarantined();
                self.node_notes.spare_quarantined();
                self.test_runs.spare_quarantined();
                self.service_records.spare_quarantined();
                self.cluster_notes.spare_quarantined();
                self.maintenance_notes.spare_quarantined();
                let mut changes = Vec::new();
                let lists = &mut self.list_use.lists;
                let checked = Ok(())
                    $(.and_then(|()| self.$name.check(stringify!($name), lists, &mut changes)))*;
                if checked.is_err() {
                    $(self.$name.undo_unchecked();)*
                    return checked;
                }
                $(self.$name.pass_check();)*
                for (change, addresses) in changes {
                    self.list_use.note_pending(&change, addresses);
                    self.pending.insert((change.kind, change.key), change.value);
                }
                Ok(())
            }

            pub fn settle(&mut self) {
                self.list_use.settle();
                $(self.$name.settle();)*
            }

            pub fn roll_back(&mut self) {
                self.pending.clear();
                self.list_use.roll_back();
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
    retired_versions: std::collections::BTreeSet<u32>,
    deployments: stored::Deployment,
    /// By `cluster/number`.
    revisions: Revision,
    /// By cluster name, for those that have any.
    added_users: Users,
    /// By id. It tells whether the data on a disk is still wanted.
    deleted_clusters: (),
    /// By uid. None is ever given again.
    login_uids: (),
    /// By whose they are. None is ever given to another.
    given_ids: u32,
    /// What each cluster holds now, by its id.
    allocations: Allocation,
    /// By number, padded to sort.
    past_allocations: Allocation,
    /// By day, cluster, project and SKU.
    gpu_days: muster_model::telemetry::GpuDay,
    /// By path.
    nfs_folders: muster_model::intent::NfsFolder,
    cluster_plans: ClusterPlan,
    releases: Release,
    orphans: Held,
    repairs: Repair,
    test_runs: TestRun,
    service_records: Arc<ServiceRecord>,
    nodes: NodeRecord,
    observed_facts: PackedFacts,
    accepted_facts: AcceptedFacts,
    /// Machines that an admin powered off, with the boot that this ended.
    held_off: String,
    /// Until when the next boot of a machine is approved, in milliseconds.
    boot_approvals: u64,
    /// By id.
    tokens: JoinToken,
    keys: ApiKey,
    secrets: Secret,
    /// By cluster name.
    cluster_secrets: ClusterSecrets,
    /// What the journal has reported, by name.
    node_notes: super::journal::NodeNotes,
    cluster_notes: super::journal::ClusterNote,
    /// The nodes of each maintenance that has begun, until its end is told.
    maintenance_notes: String,
    /// By number, padded to sort.
    events: Event,
}

pub(super) const GENERATION: &str = "generation";

impl Tables {
    /// Migrates older records, which the first commit then stores. Quarantines each record that it
    /// cannot read, but for the CA: nothing works without it.
    pub fn load(rows: Vec<Row>) -> anyhow::Result<Self> {
        let Migrated { mut rows, changes, mut damaged } = migrate(rows);
        let mut tables = Self::default();
        for Change { kind, key, value } in changes {
            tables.pending.insert((kind, key), value);
        }
        // The other records refer to the lists.
        rows.sort_by_key(|row| row.kind != lists::KIND);
        for row in rows {
            match tables.load_row(&row) {
                None => bail!("a newer Muster wrote the store: it holds `{}`", row.kind),
                Some(Err(why)) => damaged.push((row, why)),
                Some(Ok(())) => {}
            }
        }
        for (Row { kind, key, .. }, why) in damaged {
            if kind == "authorities" {
                bail!("cannot read the stored record {kind}/{key}: {why:#}");
            }
            tables.set_damaged(RecordId { kind, key }, format!("{why:#}"));
        }
        Ok(tables)
    }

    fn read_claims(&self, intent: &mut Intent) -> anyhow::Result<()> {
        intent.retired_versions = named(&self.retired_versions)?;
        intent.login_uids = named(&self.login_uids)?.into_keys().collect();
        intent.nfs_folders = named(&self.nfs_folders)?;
        intent.given_ids = named(&self.given_ids)?;
        // An earlier release kept no such records.
        intent.record_nfs_folders();
        Ok(())
    }

    fn put_claims(&mut self, intent: &Intent) {
        self.retired_versions.mirror(&intent.retired_versions);
        self.login_uids.mirror(intent.login_uids.iter().map(|uid| (uid.to_string(), &())));
        self.nfs_folders.mirror(&intent.nfs_folders);
        self.given_ids.mirror(&intent.given_ids);
    }
}

fn named<V: Clone, K: std::str::FromStr + Ord>(table: &Table<V>) -> Result<BTreeMap<K, V>, K::Err> {
    table.iter().map(|(key, value)| Ok((key.parse()?, value.clone()))).collect()
}

impl Tables {
    /// The next commit. Follow it with `settle` or `roll_back`.
    pub fn take_changes(&mut self) -> anyhow::Result<Vec<Change>> {
        self.check()?;
        let pending = std::mem::take(&mut self.pending).into_iter();
        // Nobody can tell which lists a damaged record refers to.
        let mut changes = self.list_use.changes(!self.quarantine.damaged.is_empty());
        changes.extend(pending.map(|((kind, key), value)| Change { kind, key, value }));
        Ok(changes)
    }

    pub(super) fn intent(&self) -> anyhow::Result<Intent> {
        let mut intent =
            Intent { profile_versions: named(&self.profile_versions)?, ..Intent::default() };
        for (name, deployment) in self.deployments.iter() {
            let revision =
                |number: &u32| self.revisions.get(&stored::Revision::key(name, *number)).cloned();
            let revisions: Option<_> = deployment.revisions.iter().map(revision).collect();
            let revisions = revisions.with_context(|| format!("{name} lacks a revision"))?;
            let added_users = self.added_users.get(name).cloned().unwrap_or_default();
            let deployment = deployment.clone().with(revisions, added_users)?;
            intent.deployments.insert(name.parse()?, deployment.into());
        }
        self.resources.values().for_each(|resource| intent.resources.insert(resource.clone()));
        self.read_claims(&mut intent)?;
        Ok(intent)
    }

    pub(super) fn put_intent(&mut self, intent: &Intent) {
        let resources: Vec<_> = intent.resources.iter().collect();
        self.resources
            .mirror(resources.iter().map(|resource| (resource.id().to_string(), resource)));
        // Maps compare equal in any order, but a new version always changes the list's length.
        for (name, versions) in &intent.profile_versions {
            if self.profile_versions.get(&**name).is_none_or(|old| old.len() != versions.len()) {
                let newest = Resource::Profile(versions[versions.len() - 1].clone());
                self.resources.insert(&newest.id().to_string(), newest);
            }
        }
        self.profile_versions.mirror(&intent.profile_versions);
        self.put_deployments(intent);
        self.put_claims(intent);
        self.from_git.retain(|key, ()| self.resources.contains_key(key));
    }

    fn put_deployments(&mut self, intent: &Intent) {
        let mut deployments = BTreeMap::new();
        let mut revisions = Vec::new();
        for (name, deployment) in &intent.deployments {
            deployments.insert(name, stored::Deployment::from(&**deployment));
            for revision in &deployment.revisions {
                revisions.push((stored::Revision::key(name, revision.number), revision));
            }
        }
        self.deployments.mirror(&deployments);
        self.revisions.mirror(revisions);
        let added = intent.deployments.iter().map(|(name, it)| (name, &it.added_users));
        self.added_users.mirror(added.filter(|(_, users)| !users.is_empty()));
    }

    pub(super) fn plan(&self) -> anyhow::Result<Plan> {
        Ok(Plan {
            generation: self.counters.get(GENERATION).copied().unwrap_or_default(),
            clusters: named(&self.cluster_plans)?,
            releasing: named(&self.releases)?,
            orphans: named(&self.orphans)?,
            upkeep: Upkeep {
                repairs: named(&self.repairs)?,
                runs: named(&self.test_runs)?,
                records: named(&self.service_records)?,
            },
            boots: Default::default(),
        })
    }

    pub(super) fn put_plan(&mut self, plan: &Plan) {
        self.counters.set(GENERATION, plan.generation);
        self.cluster_plans.mirror(&plan.clusters);
        self.releases.mirror(&plan.releasing);
        self.orphans.mirror(&plan.orphans);
        self.repairs.mirror(&plan.upkeep.repairs);
        self.test_runs.mirror(&plan.upkeep.runs);
        self.service_records.mirror(&plan.upkeep.records);
    }
}
