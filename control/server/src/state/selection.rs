//! The nodes and machines that a hostlist names, with its selectors.

use std::collections::{BTreeSet, HashMap};

use muster_hostlist::fold;
use muster_model::{
    intent::Intent,
    names::NodeName,
    resources::selection::{Candidate, Selection, Selector},
    resources::suggestion,
};

use super::State;
use crate::error::{Error, Result};

impl State {
    /// Fails unless each name is a node's, and there is one.
    pub fn nodes_named(&self, hostlist: &str) -> Result<Vec<NodeName>> {
        at_least_one(self.nodes_matching(hostlist)?, hostlist, "node")
    }

    /// For a listing, which may be empty. An empty hostlist stands for all.
    pub fn nodes_listed(&self, hostlist: &str) -> Result<Vec<NodeName>> {
        match hostlist {
            "" => Ok(self.inventory.keys().cloned().collect()),
            hostlist => self.nodes_matching(hostlist),
        }
    }

    fn nodes_matching(&self, hostlist: &str) -> Result<Vec<NodeName>> {
        let is_node = |name: &NodeName| self.inventory.contains_key(name);
        self.named(hostlist, self.inventory.keys(), is_node, |names| {
            let machines = &self.intent.resources.machines;
            let declared = names.iter().filter(|name| machines.contains_key(name.as_str()));
            let hint = match &*fold(declared) {
                "" => String::new(),
                declared => {
                    format!("; declared but not enrolled: {declared}; see `muster boot status`")
                }
            };
            format!("there is no node {}{hint}", fold(names))
        })
    }

    /// Fails unless each name is a declared machine's, and there is one.
    pub fn machines_named(&self, hostlist: &str) -> Result<Vec<NodeName>> {
        let declared = &self.intent.resources.machines;
        let names = self.named(
            hostlist,
            declared.values().map(|machine| &machine.name),
            |name| declared.contains_key(&**name),
            |names| format!("no Machine is declared as {}", fold(names)),
        );
        at_least_one(names?, hostlist, "machine")
    }

    /// Each name is a node's or a declared machine's.
    pub fn nodes_or_machines_named(&self, hostlist: &str) -> Result<Vec<NodeName>> {
        let names = self.named(
            hostlist,
            self.all_machines(),
            |name| self.is_machine(name),
            |names| format!("there is no node or machine {}", fold(names)),
        );
        at_least_one(names?, hostlist, "machine")
    }

    pub fn is_machine(&self, name: &NodeName) -> bool {
        self.inventory.contains_key(name) || self.intent.resources.machines.contains_key(&**name)
    }

    /// The nodes, and the declared machines that are none yet.
    pub fn all_machines(&self) -> impl Iterator<Item = &NodeName> + Clone {
        let declared = self.intent.resources.machines.values().map(|machine| &machine.name);
        self.inventory.keys().chain(declared.filter(|name| !self.inventory.contains_key(*name)))
    }

    /// A misspelt name after a `!` must not leave its machine in.
    fn named<'a>(
        &'a self,
        hostlist: &str,
        among: impl Iterator<Item = &'a NodeName> + Clone,
        is_known: impl Fn(&NodeName) -> bool,
        refusal: impl Fn(&[&String]) -> String,
    ) -> Result<Vec<NodeName>> {
        let selection: Selection = hostlist.parse()?;
        let unknown = selection.names().filter(|name| !name.parse().is_ok_and(|it| is_known(&it)));
        if let unknown @ [first, ..] = &Vec::from_iter(unknown)[..] {
            return Err(Error::NotFound(refusal(unknown) + &suggestion(first, among)));
        }
        let mut names =
            Vec::from_iter(self.select(&selection, among)?.iter().flat_map(|it| it.parse()));
        names.sort();
        Ok(names)
    }

    /// Selectors choose from `among`. Names are not checked.
    pub fn select<'a>(
        &'a self,
        selection: &Selection,
        among: impl Iterator<Item = &'a NodeName> + Clone,
    ) -> Result<Vec<String>> {
        selection
            .selectors()
            .try_for_each(|selector| self.check_selector(&self.intent, selector))?;
        let needs_status = selection.selectors().any(|it| matches!(it, Selector::Status(_)));
        let nodes = among.clone().filter(|name| needs_status && self.inventory.contains_key(*name));
        let statuses: HashMap<_, _> = self.statuses_of(nodes).collect();
        let resources = &self.intent.resources;
        let mut chosen = BTreeSet::from_iter(
            selection.names().filter(|name| selection.contains(name, |_| false)).cloned(),
        );
        let mut seats = self.plan.seats();
        for name in among.take_while(|_| selection.selectors().next().is_some()) {
            let (node, seat) = (self.inventory.get(name), seats(name));
            let orphan_of = self.plan.orphans.get(name).map(|held| &held.cluster);
            let candidate = Candidate {
                labels: &resources.labels_of(name, node),
                node,
                cluster: orphan_of.or(seat.map(|(cluster, ..)| cluster)),
                pool: seat.and_then(|(.., member)| member.pool.as_ref()),
                status: statuses.get(name),
            };
            match selection.contains(name, |selector| selector.matches(&candidate, resources)) {
                true => chosen.insert(name.to_string()),
                false => chosen.remove(&**name),
            };
        }
        Ok(Vec::from_iter(chosen))
    }

    pub fn check_selector(&self, intent: &Intent, selector: &Selector) -> Result<()> {
        let plan = &self.plan;
        let (what, name, known): (_, _, BTreeSet<&str>) = match selector {
            Selector::Cluster(name) => {
                let orphaned = plan.orphans.values().map(|held| &held.cluster);
                (
                    "cluster",
                    name,
                    intent.deployments.keys().chain(orphaned).map(|it| &**it).collect(),
                )
            }
            Selector::Pool(name) => {
                let members = plan.clusters.values().flat_map(|cluster| cluster.members.values());
                let declared = intent.deployments.values().flat_map(|it| it.profile.pools.keys());
                let pools = members.flat_map(|member| &member.pool).chain(declared);
                ("pool", name, pools.map(|pool| &**pool).collect())
            }
            Selector::Sku(name) => {
                ("SKU", name, intent.resources.skus.keys().map(String::as_str).collect())
            }
            Selector::Label(key, _) => {
                let of_nodes = self.inventory.values().flat_map(|node| node.labels.keys());
                let declared = intent.resources.machines.values().flat_map(|it| it.labels.keys());
                (
                    "label",
                    key,
                    of_nodes.chain(declared).map(String::as_str).chain(["rack"]).collect(),
                )
            }
            Selector::All | Selector::Status(_) => return Ok(()),
        };
        match known.contains(name.as_str()) {
            true => Ok(()),
            false => Err(Error::NotFound(format!(
                "there is no {what} {name:.60}{}",
                suggestion(name, known)
            ))),
        }
    }
}

fn at_least_one(names: Vec<NodeName>, hostlist: &str, what: &str) -> Result<Vec<NodeName>> {
    match (names.is_empty(), hostlist.contains(['@', '&', '!'])) {
        (false, _) => Ok(names),
        (true, true) => Err(Error::NotFound(format!("no {what} matches {hostlist:.200}"))),
        (true, false) => Err(Error::Invalid(format!("name at least one {what}"))),
    }
}
