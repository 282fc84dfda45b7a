//! Which machine is in which cluster, and as what: all or nothing, sticky and deterministic.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{ClusterPlan, Context, Member, Plan, matching, shortage, site};
use crate::{
    inventory::Node,
    names::{Name, NodeName, PartitionName},
    resources::{Count, Match, Profile, Role},
};

type Members = BTreeMap<NodeName, Member>;

/// The seats of one role or pool.
pub struct Demand<'a> {
    pub role: Role,
    pub pool: Option<&'a PartitionName>,
    pub sku: Option<&'a Name>,
    pub requires: Option<&'a Match>,
    pub count: Count,
    pub profile: &'a Profile,
}

impl Demand<'_> {
    pub fn fits(&self, node: &Node) -> bool {
        self.requires.is_none_or(|it| it.mismatches(node.hardware(), &node.labels).is_empty())
            && self.misfit(node).is_none()
    }

    pub fn misfit(&self, node: &Node) -> Option<&'static str> {
        site::misfit(self.profile, self.role == Role::Head, node)
    }

    fn seats(&self, member: &Member) -> bool {
        match self.role {
            Role::Compute => member.pool.as_ref() == self.pool,
            role => member.role == role,
        }
    }

    fn member(&self) -> Member {
        let (pool, sku) = (self.pool.cloned(), self.sku.cloned());
        Member { role: self.role, pool, sku, leaving: false, joined: false }
    }
}

fn demands<'a>(context: &Context<'a>, profile: &'a Profile) -> Vec<Demand<'a>> {
    let skus = &context.world.intent.resources.skus;
    let seats = [(Role::Head, None), (Role::Login, None)].into_iter();
    (seats.chain(profile.pools.keys().map(|pool| (Role::Compute, Some(pool)))))
        .zip(profile.demands())
        .map(|((role, pool), (sku, count))| {
            let requires = sku.and_then(|sku| skus.get(&**sku)).map(|sku| &sku.requires);
            Demand { role, pool, sku, requires, count, profile }
        })
        .collect()
}

/// Why a machine that is in no cluster cannot be given to one, worded to follow a count.
pub fn obstacle(node: &Node) -> Option<&'static str> {
    if !node.admitted {
        Some("awaiting approval")
    } else if node.progress.is_none() {
        Some("offline")
    } else if node.fault().is_some() {
        Some("faulty")
    } else if node.drained_by_admin.is_some() {
        Some("drained")
    } else {
        None
    }
}

/// Fills every cluster's counts, oldest cluster first, and then the pools that take all.
/// Returns what is missing.
pub fn allocate(contexts: &[Context], plan: &mut Plan) -> BTreeMap<Name, Vec<String>> {
    let mut shortages = BTreeMap::new();
    let mut taken: HashSet<NodeName> = (plan.clusters.values())
        .flat_map(|cluster| cluster.members.keys())
        .chain(plan.releasing.keys())
        .cloned()
        .collect();
    let active = || contexts.iter().filter(|context| context.deployment.deletion.is_none());

    for context in active() {
        match fill_counts(context, plan, &taken) {
            Ok(members) => {
                taken.extend(members.keys().cloned());
                let cluster = cluster_mut(plan, context);
                cluster.members = members;
                cluster.profile = Some(Arc::clone(&context.deployment.profile));
            }
            Err(missing) => drop(shortages.insert(context.name.clone(), missing)),
        }
    }
    for context in active().filter(|context| !shortages.contains_key(context.name)) {
        take_all(context, plan, &mut taken);
    }
    shortages
}

fn cluster_mut<'a>(plan: &'a mut Plan, context: &Context) -> &'a mut ClusterPlan {
    plan.clusters.get_mut(context.name).expect("every deployment has a plan")
}

fn fill_counts(
    context: &Context,
    plan: &Plan,
    taken: &HashSet<NodeName>,
) -> Result<Members, Vec<String>> {
    site::refuse_change(context, &plan.clusters[context.name])?;
    let demands = demands(context, &context.deployment.profile);
    let members = plan.clusters[context.name].members.clone();
    let head = members.iter().find(|(_, it)| it.role == Role::Head).map(|(name, _)| name.clone());
    if let Some(head) = head {
        return fill_around(context, plan, taken, &demands, members, &head);
    }
    if !context.deployment.profile.head.compute {
        return fill(context, plan, taken, &demands, members);
    }
    // A head that computes takes a pool's seat, and which pool depends on the machine. So try the
    // plainest machine of each sort: those that fit the same demands are interchangeable.
    let mut sorts = HashSet::new();
    let mut first_shortage = None;
    for (name, node) in candidates(context, taken, &members) {
        if demands[0].fits(node)
            && sorts.insert(Vec::from_iter(demands.iter().map(|it| it.fits(node))))
        {
            let members = Members::from([(name.clone(), demands[0].member())]);
            match fill_around(context, plan, taken, &demands, members, name) {
                Ok(members) => return Ok(members),
                Err(missing) => drop(first_shortage.get_or_insert(missing)),
            }
        }
    }
    first_shortage.map_or_else(|| fill(context, plan, taken, &demands, Members::new()), Err)
}

/// Settles whether and where the head computes, then fills the other seats.
fn fill_around(
    context: &Context,
    plan: &Plan,
    taken: &HashSet<NodeName>,
    demands: &[Demand],
    mut members: Members,
    head: &NodeName,
) -> Result<Members, Vec<String>> {
    let Some(node) = context.world.nodes.get(head) else {
        return Err(vec![format!("its head {head} was removed, and Slurm's state with it")]);
    };
    let member = members.get_mut(head).expect("the head is a member");
    let mut pools = demands.iter().filter(|it| it.pool.is_some() && it.count != Count::Exactly(0));
    let pool = pools.clone().find(|it| it.seats(member)).or_else(|| pools.find(|it| it.fits(node)));
    let own_partition = || "head".parse().expect("a valid pool name");
    member.pool = (context.deployment.profile.head.compute)
        .then(|| pool.and_then(|it| it.pool.cloned()).unwrap_or_else(own_partition));
    fill(context, plan, taken, demands, members)
}

fn fill(
    context: &Context,
    plan: &Plan,
    taken: &HashSet<NodeName>,
    demands: &[Demand],
    mut members: Members,
) -> Result<Members, Vec<String>> {
    let open_seats = keep_members(context, demands, &mut members);
    if open_seats.iter().all(|&seats| seats == 0) {
        return Ok(members);
    }

    let candidates = candidates(context, taken, &members);
    let wants: Vec<_> = (demands.iter().zip(&open_seats))
        .map(|(demand, &seats)| {
            // A member that changes pools keeps its files and users; it cannot change its role.
            let fits = |&at: &usize| {
                let (name, node) = candidates[at];
                members.get(name).is_none_or(|it| it.role == demand.role) && demand.fits(node)
            };
            (
                seats,
                if seats == 0 { Vec::new() } else { (0..candidates.len()).filter(fits).collect() },
            )
        })
        .collect();
    let owners = matching::assign(&wants, candidates.len());

    let mut missing = Vec::new();
    for (at, (demand, (seats, fitting))) in demands.iter().zip(&wants).enumerate() {
        let found = owners.iter().filter(|owner| **owner == Some(at)).count();
        if found < *seats {
            let for_other_roles = fitting.len() - found;
            missing.push(shortage::explain(
                context,
                plan,
                &members,
                demand,
                *seats,
                found,
                for_other_roles,
            ));
        }
    }
    if !missing.is_empty() {
        return Err(missing);
    }
    for ((name, _), owner) in candidates.iter().zip(owners) {
        members.extend(owner.map(|at| ((*name).clone(), demands[at].member())));
    }
    let over_quota = over_quota(context, plan, demands, &open_seats, &members);
    match over_quota.or_else(|| site::lacks_addresses(context, plan, &members)) {
        Some(why) => Err(vec![why]),
        None => Ok(members),
    }
}

/// Marks the members that have no seat as leaving. Returns each demand's empty seats.
fn keep_members(context: &Context, demands: &[Demand], members: &mut Members) -> Vec<usize> {
    let nodes = context.world.nodes;
    let mut staying = HashSet::new();
    let mut open_seats = Vec::new();
    for demand in demands {
        // Editing a SKU evicts nothing, but naming another SKU does. The head always stays.
        let may_stay = |name: &NodeName, member: &Member| {
            member.role == Role::Head
                || !context.deployment.replacing.contains(name)
                    && (nodes.get(name))
                        .is_some_and(|node| member.sku.as_ref() == demand.sku || demand.fits(node))
        };
        let mut seated: Vec<_> = members
            .iter_mut()
            .filter(|(name, it)| demand.seats(it) && may_stay(name, it))
            .collect();
        let seats = match demand.count {
            Count::Exactly(count) => count as usize,
            Count::All => seated.len(),
        };
        if seated.len() > seats {
            // Ranked anew each time, so that a node found to be busy trades places with an idle one.
            seated.sort_by_cached_key(|(name, member)| {
                let is_busy =
                    context.report().is_some_and(|it| it.jobs_keeping(name).next().is_some());
                let is_awaited = context.report().is_some_and(|it| it.awaited.contains(*name));
                let is_well = nodes.get(*name).is_some_and(|node| obstacle(node).is_none());
                Reverse((member.role == Role::Head, is_busy, is_awaited, !member.leaving, is_well))
            });
            seated.truncate(seats);
        }
        open_seats.push(seats - seated.len());
        for (name, member) in seated {
            if member.role == demand.role {
                member.sku = demand.sku.cloned();
            }
            staying.insert(name.clone());
        }
    }
    for (name, member) in members {
        member.leaving = !staying.contains(name);
    }
    open_seats
}

/// The machines that the cluster could take, best first: its own spare ones, then the plainest.
fn candidates<'a>(
    context: &Context<'a>,
    taken: &HashSet<NodeName>,
    members: &Members,
) -> Vec<(&'a NodeName, &'a Node)> {
    let head = members.iter().find(|(_, member)| member.role == Role::Head);
    let version =
        head.and_then(|(name, _)| context.world.nodes.get(name)?.observed.slurm_version());
    let mut candidates: Vec<_> = (context.world.nodes.iter())
        .filter(|(name, _)| members.get(*name).map_or(!taken.contains(*name), |it| it.leaving))
        .filter(|(name, node)| {
            !context.deployment.replacing.contains(*name) && obstacle(node).is_none()
        })
        .filter(|(_, node)| {
            // A diskless node's Slurm comes with the image that it will be given.
            let own = node.observed.slurm_version().filter(|_| node.booted.is_none());
            version.zip(own).is_none_or(|(head, it)| head.can_serve(it))
        })
        .collect();
    candidates.sort_by_cached_key(|(name, node)| {
        let hardware = node.hardware();
        let gpus = hardware.gpu_count();
        let gibibytes = hardware.memory().0.div_ceil(1024);
        (!members.contains_key(*name), node.accepted.is_none(), gpus, hardware.cpus(), gibibytes)
    });
    candidates
}

/// How many more nodes of a SKU the cluster's project may take, with `members` as this cluster's.
fn quota_left(
    context: &Context,
    plan: &Plan,
    sku: Option<&Name>,
    members: &Members,
) -> Option<i64> {
    let (intent, project) = (context.world.intent, context.deployment.project()?);
    let quota = *intent.resources.projects.get(&**project)?.quotas.get(sku?)?;
    let others = (intent.deployments.iter())
        .filter(|(name, other)| *name != context.name && other.project() == Some(project))
        .flat_map(|(name, _)| plan.clusters[name].members.values());
    let used = others.chain(members.values()).filter(|it| !it.leaving && it.sku.as_ref() == sku);
    Some(i64::from(quota) - used.count() as i64)
}

fn over_quota(
    context: &Context,
    plan: &Plan,
    demands: &[Demand],
    open_seats: &[usize],
    members: &Members,
) -> Option<String> {
    let grown = demands.iter().zip(open_seats).filter(|(_, seats)| **seats > 0);
    grown.filter_map(|(demand, _)| demand.sku).find_map(|sku| {
        let left = quota_left(context, plan, Some(sku), members).filter(|left| *left < 0)?;
        Some(format!("would put its project {} over the quota for {sku}", -left))
    })
}

fn take_all(context: &Context, plan: &mut Plan, taken: &mut HashSet<NodeName>) {
    let demands = demands(context, &context.deployment.profile);
    for demand in demands.iter().filter(|demand| demand.count == Count::All) {
        let members = &plan.clusters[context.name].members;
        let room = (quota_left(context, plan, demand.sku, members).into_iter())
            .chain(site::addresses_left(context, plan, members))
            .min()
            .map_or(usize::MAX, |left| left.max(0) as usize)
            .min(muster_hostlist::MAX_HOSTS.saturating_sub(members.len()));
        let joining: Vec<_> = (candidates(context, taken, members).into_iter())
            .filter(|(name, _)| members.get(*name).is_none_or(|it| it.role == Role::Compute))
            .filter(|(_, node)| demand.fits(node))
            .take(room)
            .map(|(name, _)| name.clone())
            .collect();
        taken.extend(joining.iter().cloned());
        let members = &mut cluster_mut(plan, context).members;
        members.extend(joining.into_iter().map(|name| (name, demand.member())));
    }
}
