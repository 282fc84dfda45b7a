//! All that the control plane knows. Only the [`Hub`]'s thread ever holds it.

mod accept;
mod admission;
pub mod boot;
pub mod credentials;

mod bursts;
mod databases;
pub mod events;
mod extra_files;
mod hub;
pub mod identity;
mod journal;
mod machines;
pub mod nodes;
pub mod orphans;
pub mod pins;
mod power;
pub mod publish;
pub mod quarantine;
mod record;
mod rooted;
mod secret_inputs;
pub mod secrets;
mod selection;
pub mod sessions;
mod sign_in_links;
mod status;
pub mod table;
mod tables;
mod telemetry;
mod usage;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use muster_model::{
    boot::BootService,
    intent::Intent,
    inventory::Inventory,
    names::{Name, NodeName},
    report::Report,
    resources::ResourceId,
    units::Timestamp,
};
use muster_plan::{
    ClusterPlan, Member, Outlook, Plan, World,
    invariants::{Violation, violations},
    plan,
};
use muster_proto::v1::GitStatus;

use self::events::Event;
use crate::{
    clock,
    drivers::bmc::{Bmcs, Target},
    vault::Vault,
};

pub use hub::Hub;
pub use tables::Tables;

pub struct State {
    tables: Tables,
    pub vault: Arc<Vault>,
    pub ca_fingerprint: String,
    pub started: Timestamp,
    generation_at_start: u64,
    reconnect_grace_seconds: u64,

    // Made from the tables.
    pub intent: Intent,
    pub plan: Plan,
    pub inventory: Inventory,
    index: identity::Index,

    // Never stored.
    /// The hostlists of the tokens that have been used since the last one was made, expanded.
    names_of_tokens: HashMap<String, HashSet<String>>,
    /// The server has --tpm-ca.
    pub knows_tpm_makers: bool,
    pub outlook: Outlook,
    pub reports: BTreeMap<Name, Report>,
    /// From heads that the plan does not have as heads.
    orphan_reports: HashMap<NodeName, Report>,
    pub sessions: HashMap<NodeName, sessions::Session>,
    /// What each power-on was tried with. `None` if its password is not stored.
    power_targets: HashMap<NodeName, Option<Target>>,
    pub bmcs: Bmcs,
    pub hook_errors: HashMap<Name, String>,
    pub git: Option<GitStatus>,
    pub sign_in_links: sign_in_links::Links,
    boot_service: BootService,
    pub tickets: boot::Tickets,
    bursts: bursts::Bursts,
    violations: Vec<Violation>,
    watch: journal::Watch,
    rendered: publish::Cache,
    replan: Replan,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Replan {
    No,
    /// With whatever else is observed meanwhile.
    Soon,
    /// Before the answer, so that its reader sees the effect.
    Now,
}

impl State {
    pub fn new(
        mut tables: Tables,
        vault: Arc<Vault>,
        ca_fingerprint: String,
    ) -> anyhow::Result<Self> {
        let nodes = quarantine::spread(&mut tables);
        let plan = tables.plan()?;
        let mut state = Self {
            intent: tables.intent()?,
            generation_at_start: plan.generation,
            plan,
            tables,
            vault,
            ca_fingerprint,
            started: clock::now(),
            reconnect_grace_seconds: identity::RECONNECT_GRACE_SECONDS,
            inventory: Inventory::new(),
            index: identity::Index::default(),
            names_of_tokens: HashMap::new(),
            knows_tpm_makers: false,
            outlook: Outlook::default(),
            reports: BTreeMap::new(),
            orphan_reports: HashMap::new(),
            sessions: HashMap::new(),
            power_targets: HashMap::new(),
            bmcs: Bmcs::default(),
            hook_errors: HashMap::new(),
            git: None,
            sign_in_links: Default::default(),
            boot_service: BootService::default(),
            tickets: Default::default(),
            bursts: Default::default(),
            violations: Vec::new(),
            watch: journal::Watch::default(),
            rendered: publish::Cache::default(),
            replan: Replan::Now,
        };
        state.load_inventory(nodes);
        state.expect_nodes();
        state.alert_of_quarantine();
        state.tables.check()?;
        Ok(state)
    }

    pub fn plan_soon(&mut self) {
        self.replan = self.replan.max(Replan::Soon);
    }

    pub fn plan_now(&mut self) {
        self.replan = Replan::Now;
    }

    /// The only way in which intent changes.
    pub fn set_intent(&mut self, mut intent: Intent) {
        self.mark_secret_files(&mut intent);
        self.tables.put_intent(&intent);
        let old = std::mem::replace(&mut self.intent, intent);
        if old.resources.machines != self.intent.resources.machines {
            self.take_declarations();
        }
        self.settle_cluster_secrets();
        self.drop_old_secret_inputs(&old);
        self.plan_now();
    }

    /// What the planner would see under `intent`.
    pub fn world<'a>(&'a self, intent: &'a Intent) -> World<'a> {
        World {
            intent,
            nodes: &self.inventory,
            reports: &self.reports,
            boot: &self.boot_service,
            held_off: &self.tables.held_off,
            now: clock::now(),
        }
    }

    pub fn membership(&self, node: &NodeName) -> Option<(&Name, &ClusterPlan, &Member)> {
        self.plan.membership(node)
    }

    /// Whether the git branch holds this resource.
    pub fn is_from_git(&self, id: &ResourceId) -> bool {
        self.tables.from_git.contains_key(&id.to_string())
    }

    pub fn set_from_git(&mut self, ids: &[ResourceId]) {
        self.tables.from_git.mirror(ids.iter().map(|id| (id.to_string(), &())));
    }

    pub fn deleted_cluster_ids(&self) -> impl Iterator<Item = &String> {
        self.tables.deleted_clusters.keys()
    }

    /// Lets machines back into the clusters that replaced them.
    pub fn forgive_replacement(&mut self, nodes: &[NodeName]) {
        let mut intent = self.intent.clone();
        for deployment in
            intent.deployments.values_mut().filter(|deployment| !deployment.replacing.is_empty())
        {
            Arc::make_mut(deployment).replacing.retain(|name| !nodes.contains(name));
        }
        for cluster in self.plan.clusters.values_mut() {
            cluster.evicted.retain(|name| !nodes.contains(name));
        }
        self.set_intent(intent);
    }

    /// Ends a deletion, once the cluster holds no machine and its hook has run.
    pub fn forget_cluster(&mut self, name: &Name) {
        self.record(self.cluster_event(name, "cluster.deleted", format!("{name} is deleted")));
        let mut intent = self.intent.clone();
        let deployment = intent.deployments.remove(name);
        if let Some(deployment) = deployment {
            self.tables.deleted_clusters.insert(&deployment.id, ());
        }
        self.set_intent(intent);
        self.reports.remove(name);
        self.hook_errors.remove(name);
    }

    fn make_plan(&mut self) {
        self.accept_ordered_layouts();
        self.replan = Replan::No;
        let (plan, outlook) = plan(self.world(&self.intent), &self.plan);
        self.tables.put_plan(&plan);
        let old_plan = std::mem::replace(&mut self.plan, plan);
        let old_outlook = std::mem::replace(&mut self.outlook, outlook);
        journal::record_changes(self, &old_plan, &old_outlook);
        self.record_boots(&old_plan);
        self.record_allocations();
        self.mark_rooted_nodes();
        self.check_invariants();
        self.keep_foreign_drains();
        self.drop_unused_secret_values();

        let has_hook = |name| self.intent.deployments[name].profile.hooks.delete.is_some();
        let finished: Vec<_> = (self.outlook.clusters.iter())
            .filter(|(name, cluster)| cluster.is_gone && !has_hook(*name))
            .map(|(name, _)| name.clone())
            .collect();
        finished.iter().for_each(|name| self.forget_cluster(name));
        if !finished.is_empty() {
            self.make_plan();
        }
    }

    fn check_invariants(&mut self) {
        let found = violations(self.world(&self.intent), &self.plan, &self.outlook);
        if let Some(new) = found.iter().find(|violation| !self.violations.contains(violation)) {
            let message = format!("Muster's plan is faulty, so please report this: {new}");
            self.record(Event::new("plan.invalid", message).alert());
        }
        self.violations = found;
    }

    /// Takes back the edits since the last check, if the store may not take them.
    fn check_edits(&mut self) -> anyhow::Result<()> {
        self.tables.check().inspect_err(|_| self.follow_tables())
    }

    /// Goes back to the last commit. Agents whose reports were lost are cut off, and so send
    /// them again.
    fn roll_back(&mut self) {
        self.tables.roll_back();
        self.follow_tables();
    }

    fn follow_tables(&mut self) {
        const WAS_LOADED: &str = "what was checked can be read";
        self.intent = self.tables.intent().expect(WAS_LOADED);
        let mut boots = std::mem::take(&mut self.plan.boots);
        // Their orders may have been lost with the commit.
        boots.power_ons.clear();
        self.plan = Plan { boots, ..self.tables.plan().expect(WAS_LOADED) };
        self.outlook.reboots.clear();
        let nodes = nodes::stored_nodes(&self.tables).into_iter();
        self.load_inventory(nodes.map(|node| node.expect(WAS_LOADED)).collect());
        self.outlook.clusters.retain(|name, _| self.plan.clusters.contains_key(name));
        self.rendered = publish::Cache::default();
        self.plan_soon();
    }
}
