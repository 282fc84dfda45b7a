//! Which machine is in which cluster, and as what: all or nothing, sticky and deterministic.

pub mod addresses;
mod heads;
mod imex;
mod matching;
pub mod quota;
pub mod rails;
mod shortage;
pub mod storage;
mod sudo;

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use muster_model::{
    intent::Deployment,
    inventory::{Holding, Node},
    names::{Name, NodeName, PartitionName},
    reasons::Shortage,
    resources::{Count, Match, Profile, Role},
};

use self::quota::Allowance;
use crate::{Blueprint, ClusterPlan, Context, Cursor, Harm, Member, Plan};

type Members = BTreeMap<NodeName, Member>;

/// A cluster's members once its counts are filled.
struct Filled {
    members: Members,
    /// Why seats stay empty until its leaving members have made room in a quota.
    wait: Option<Shortage>,
}

/// The seats of one role or pool.
pub struct Demand<'a> {
    pub role: Role,
    pub pool: Option<&'a PartitionName>,
    pub sku: Option<&'a Name>,
    pub requires: Option<&'a Match>,
    pub count: Count,
    pub profile: &'a Profile,
    pub project: Option<&'a Name>,
    /// What the cluster runs, which a further head must be able to take over.
    pub running: Option<Arc<Blueprint>>,
}

impl Demand<'_> {
    pub fn fits(&self, node: &Node) -> bool {
        self.requires.is_none_or(|requires| requires.fits(node.hardware(), &node.labels))
            && self.misfit(node).is_none()
    }

    pub fn misfit(&self, node: &Node) -> Option<&'static str> {
        storage::misfit(self.profile, self.role == Role::Head, node)
            .or_else(|| storage::lacks_scratch(self.profile, self.pool?, node))
            .or_else(|| {
                let is_kept = node.project.as_ref().is_some_and(|own| Some(own) != self.project);
                is_kept.then_some("joined with another project's token")
            })
            .or_else(|| sudo::misfit(self.profile, self.project, node))
            .or_else(|| imex::misfit(self.profile, node))
            .or_else(|| {
                heads::misfit(self.profile, self.running.as_deref(), node)
                    .filter(|_| self.role == Role::Head)
            })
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

fn demands<'a>(context: &Context<'a>, cluster: &ClusterPlan) -> Vec<Demand<'a>> {
    let profile = &context.deployment.profile;
    let skus = &context.world.intent.resources.skus;
    let seats = [(Role::Head, None), (Role::Login, None)].into_iter();
    (seats.chain(profile.pools.keys().map(|pool| (Role::Compute, Some(pool)))))
        .zip(profile.demands())
        .map(|((role, pool), (sku, count))| {
            let requires = sku.and_then(|sku| skus.get(&**sku)).map(|sku| &sku.requires);
            let running = cluster.newest_issued().map(|issued| issued.blueprint.clone());
            Demand {
                role,
                pool,
                sku,
                requires,
                count,
                profile,
                project: context.deployment.project(),
                running,
            }
        })
        .collect()
}

/// Why a machine that is in no cluster cannot be given to one, in words that follow a number of machines.
pub fn obstacle(plan: &Plan, name: &NodeName, node: &Node) -> Option<&'static str> {
    if !node.admitted {
        Some("awaiting approval")
    } else if node.progress.as_ref().is_none_or(|progress| progress.holding == Holding::Unknown) {
        Some("offline")
    } else if node.fault().is_some() {
        Some("faulty")
    } else if node.drained_by_admin.is_some() {
        Some("drained")
    } else if node.awaits_reboot() {
        Some("rebooting")
    } else if plan.upkeep.repairs.contains_key(name) {
        Some("under repair")
    } else {
        None
    }
}

/// Fills every cluster's counts, oldest cluster first, and then the pools that take all.
/// Returns what is missing.
pub fn allocate(contexts: &[Context], plan: &mut Plan) -> BTreeMap<Name, Vec<Shortage>> {
    let mut shortages = BTreeMap::new();
    let active = || contexts.iter().filter(|context| context.deployment.deletion.is_none());

    // Only a head can show that a deletion ends no job.
    contexts.iter().for_each(|context| heads::seat_successor(context, plan));
    for context in active() {
        let filled = fill_counts(context, plan).and_then(|filled| {
            rails::check(context, plan, &filled.members).map_err(|why| vec![why])?;
            Ok(filled)
        });
        match filled {
            Ok(Filled { members, wait }) => {
                shortages.extend(wait.map(|why| (context.name.clone(), vec![why])));
                let cluster = cluster_mut(plan, context);
                cluster.members = members;
                cluster.profile = Some(Arc::clone(&context.deployment.profile));
            }
            Err(missing) => {
                shortages.insert(context.name.clone(), missing);
            }
        }
    }
    for context in active().filter(|context| !shortages.contains_key(context.name)) {
        take_all(context, plan);
    }
    shortages
}

fn taken(plan: &Plan) -> HashSet<&NodeName> {
    let members = plan.clusters.values().flat_map(|cluster| cluster.members.keys());
    members.chain(plan.releasing.keys()).chain(plan.orphans.keys()).collect()
}

/// The free machines that could take a seat in a pool of a fixed size, best first.
pub fn spares<'a>(
    context: &Context<'a>,
    plan: &Plan,
    pool: Option<&PartitionName>,
) -> Vec<&'a NodeName> {
    let demands = demands(context, &plan.clusters[context.name]);
    let Some(demand) =
        demands.iter().find(|demand| demand.pool == pool && demand.count != Count::All)
    else {
        return Vec::new();
    };
    let members = &plan.clusters[context.name].members;
    (candidates(context, plan, members).into_iter())
        .filter(|(name, node)| !members.contains_key(*name) && demand.fits(node))
        .map(|(name, _)| name)
        .collect()
}

impl ClusterPlan {
    /// It must leave and stay out, on an admin's word or because a spare has its place.
    pub fn is_replaced(&self, deployment: &Deployment, name: &NodeName) -> bool {
        deployment.replacing.contains(name) || self.evicted.contains(name)
    }
}

pub(crate) fn cluster_mut<'a>(plan: &'a mut Plan, context: &Context) -> &'a mut ClusterPlan {
    plan.clusters.get_mut(context.name).expect("every deployment has a plan")
}

/// Running jobs depend on its network and its storage, and Muster moves no data.
fn refuse_change(context: &Context, cluster: &ClusterPlan) -> Result<(), Vec<Shortage>> {
    let new = &context.deployment.profile;
    let unfit = cluster.members.keys().find_map(|name| {
        Some(Shortage::UnfitMember(
            name.clone(),
            storage::ignores_keys(new, context.world.nodes.get(name)?)?,
        ))
    });
    if let Some(unfit) = unfit.filter(|_| cluster.profile.as_ref() != Some(new)) {
        return Err(vec![unfit]);
    }
    let key = match &cluster.profile {
        Some(old) if old.network != new.network => "network",
        Some(old) if old.storage != new.storage => "storage",
        _ => return Ok(()),
    };
    Err(vec![Shortage::FixedKey(key)])
}

fn fill_counts(context: &Context, plan: &Plan) -> Result<Filled, Vec<Shortage>> {
    refuse_change(context, &plan.clusters[context.name])?;
    imex::refuse_change(context, &plan.clusters[context.name]).map_err(|why| vec![why])?;
    let demands = demands(context, &plan.clusters[context.name]);
    let members = plan.clusters[context.name].members.clone();
    if members.is_empty() && plan.orphans.values().any(|held| held.cluster == *context.name) {
        return Err(vec![Shortage::NameOfOrphan(context.name.clone())]);
    }
    if let Some(head) = plan.clusters[context.name].head() {
        return fill_around(context, plan, &demands, members, head);
    }
    if plan.clusters[context.name].newest_issued().is_some() {
        return Err(vec![shortage::explain(context, plan, &members, &demands[0], 1, 0, 0)]);
    }
    if !context.deployment.profile.head.compute {
        return fill(context, plan, &demands, members);
    }
    // A head that computes takes a pool's seat, and which pool depends on the machine. So try the
    // plainest machine of each sort: those that fit the same demands and quotas are interchangeable.
    let allowance = Allowance::of(context, plan, &members);
    let mut sorts = HashSet::new();
    let mut first_shortage = None;
    for (name, node) in candidates(context, plan, &members) {
        let fits = Vec::from_iter(demands.iter().map(|demand| demand.fits(node)));
        if fits[0] && allowance.admits(node) && sorts.insert((fits, allowance.skus_of(node))) {
            let members = Members::from([(name.clone(), demands[0].member())]);
            match fill_around(context, plan, &demands, members, name) {
                Ok(filled) => return Ok(filled),
                Err(missing) => first_shortage = first_shortage.or(Some(missing)),
            }
        }
    }
    first_shortage.map_or_else(|| fill(context, plan, &demands, Members::new()), Err)
}

/// Settles whether and where the head computes, then fills the other seats.
fn fill_around(
    context: &Context,
    plan: &Plan,
    demands: &[Demand],
    mut members: Members,
    head: &NodeName,
) -> Result<Filled, Vec<Shortage>> {
    let Some(node) = context.world.nodes.get(head) else {
        return Err(vec![Shortage::HeadRemoved(head.clone())]);
    };
    let member = members.get_mut(head).expect("the head is a member");
    let mut pools =
        demands.iter().filter(|demand| demand.pool.is_some() && demand.count != Count::Exactly(0));
    let pool = pools
        .clone()
        .find(|pool| pool.seats(member))
        .or_else(|| pools.find(|pool| pool.fits(node)));
    let own_partition = || "head".parse().expect("a valid pool name");
    member.pool = (context.deployment.profile.head.compute)
        .then(|| pool.and_then(|pool| pool.pool.cloned()).unwrap_or_else(own_partition));
    fill(context, plan, demands, members)
}

fn fill(
    context: &Context,
    plan: &Plan,
    demands: &[Demand],
    mut members: Members,
) -> Result<Filled, Vec<Shortage>> {
    let open_seats = keep_members(context, plan, demands, &mut members);
    if open_seats.iter().all(|&seats| seats == 0) {
        return Ok(Filled { members, wait: None });
    }

    let candidates = candidates(context, plan, &members);
    let wants: Vec<_> = (demands.iter().zip(&open_seats))
        .map(|(demand, &seats)| {
            // A member that changes pools keeps its files and users; it cannot change its role.
            let fits = |&at: &usize| {
                let (name, node) = candidates[at];
                members.get(name).is_none_or(|member| member.role == demand.role)
                    && demand.fits(node)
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
    let filled = seat_within_quotas(context, plan, demands, &wants, &candidates, members)
        .map_err(|why| vec![why])?;
    match addresses::lacks_addresses(context, plan, &filled.members) {
        Some(why) => Err(vec![why]),
        None => Ok(filled),
    }
}

/// Where only the cluster's own leaving members use up a quota, they go first, and the new
/// machines follow.
fn seat_within_quotas(
    context: &Context,
    plan: &Plan,
    demands: &[Demand],
    wants: &[(usize, Vec<usize>)],
    candidates: &[(&NodeName, &Node)],
    mut members: Members,
) -> Result<Filled, Shortage> {
    let names_sku: Vec<_> = demands.iter().map(|demand| demand.sku.is_some()).collect();
    let assign = |counted: &Members| {
        let uncounted =
            candidates.iter().map(|(name, node)| (!counted.contains_key(*name)).then_some(*node));
        Allowance::of(context, plan, counted).assign(wants, &names_sku, &Vec::from_iter(uncounted))
    };
    let owners = assign(&members).or_else(|_| {
        let mut staying = members.clone();
        staying.retain(|_, member| !member.leaving);
        assign(&staying)
    })?;
    let (own, new): (Vec<_>, Vec<_>) = (candidates.iter().zip(owners))
        .filter_map(|(&(name, node), owner)| Some((name, node, demands[owner?].member())))
        .partition(|(name, ..)| members.contains_key(*name));
    members.extend(own.into_iter().map(|(name, _, member)| (name.clone(), member)));

    let mut allowance = Allowance::of(context, plan, &members);
    if new.iter().all(|(_, node, _)| allowance.take(node)) {
        members.extend(new.into_iter().map(|(name, _, member)| (name.clone(), member)));
        return Ok(Filled { members, wait: None });
    }
    let leaving = members.iter().filter(|(_, member)| member.leaving).map(|(name, _)| name);
    let wait = Shortage::AtQuota { joining: new.len(), leaving: leaving.cloned().collect() };
    Ok(Filled { members, wait: Some(wait) })
}

/// The members that have no seat in what the cluster asks for, even if that cannot be filled yet.
pub(crate) fn unseated(context: &Context, plan: &Plan) -> Vec<NodeName> {
    let cluster = &plan.clusters[context.name];
    let mut members = cluster.members.clone();
    keep_members(context, plan, &demands(context, cluster), &mut members);
    members.into_iter().filter(|(_, member)| member.leaving).map(|(name, _)| name).collect()
}

/// Marks the members that have no seat as leaving. Returns each demand's empty seats.
fn keep_members(
    context: &Context,
    plan: &Plan,
    demands: &[Demand],
    members: &mut Members,
) -> Vec<usize> {
    let (nodes, cluster) = (context.world.nodes, &plan.clusters[context.name]);
    let mut stays = vec![false; members.len()];
    let mut open_seats = Vec::new();
    for demand in demands {
        // Editing a SKU evicts nothing, but naming another SKU does. The head always stays.
        let mut seen = Cursor::new(nodes);
        let mut may_stay = |name: &NodeName, member: &Member| {
            member.role == Role::Head
                || !cluster.is_replaced(context.deployment, name)
                    && (seen.get(name))
                        .is_some_and(|node| member.sku.as_ref() == demand.sku || demand.fits(node))
        };
        let mut seated: Vec<_> = members
            .iter_mut()
            .zip(&mut stays)
            .filter(|((name, member), _)| demand.seats(member) && may_stay(name, member))
            .collect();
        let seats = match demand.count {
            Count::Exactly(count) => count as usize,
            Count::All => seated.len(),
        };
        // A backup that is one too many goes when `heads::retire` says so.
        let seats = if demand.role == Role::Head { seats.max(seated.len()) } else { seats };
        if seated.len() > seats {
            // Ranked anew each time, so that a node found to be busy trades places with an idle one.
            seated.sort_by_cached_key(|((name, member), _)| {
                let hurts = |harm: Harm| {
                    context
                        .report()
                        .and_then(|report| harm.victims(context.world, report))
                        .is_some()
                };
                let (is_busy, is_claimed) = (hurts(Harm::Reboot(name)), hurts(Harm::Remove(name)));
                let in_slurm = context.report().and_then(|report| report.nodes.get(*name));
                let is_well =
                    nodes.get(*name).is_some_and(|node| obstacle(plan, name, node).is_none())
                        && in_slurm.is_none_or(|state| !state.is_drained_by_others());
                Reverse((member.role == Role::Head, is_busy, is_claimed, !member.leaving, is_well))
            });
            seated.truncate(seats);
        }
        open_seats.push(seats - seated.len());
        for ((_, member), stays) in seated {
            if member.role == demand.role {
                member.sku = demand.sku.cloned();
            }
            *stays = true;
        }
    }
    for (member, stays) in members.values_mut().zip(stays) {
        member.leaving = !stays;
    }
    open_seats
}

/// The machines that the cluster could take, best first: those that a repair chose, its own spare
/// ones, then the plainest.
fn candidates<'a>(
    context: &Context<'a>,
    plan: &Plan,
    members: &Members,
) -> Vec<(&'a NodeName, &'a Node)> {
    let cluster = &plan.clusters[context.name];
    let chosen = || members.iter().find(|(_, it)| it.role == Role::Head).map(|(name, _)| name);
    let head = cluster.head().or_else(chosen);
    let version = head.and_then(|name| context.world.nodes.get(name)?.observed.slurm_version());
    let taken = LazyCell::new(|| taken(plan));
    let mut own = Cursor::new(members);
    let mut is_free = |name: &NodeName| match own.get(name) {
        Some(member) => member.leaving,
        None => !taken.contains(name),
    };
    let mut candidates: Vec<_> = (context.world.nodes.iter())
        .filter(|(name, _)| is_free(name) && !cluster.is_replaced(context.deployment, name))
        .filter(|(name, node)| obstacle(plan, name, node).is_none())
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
        (
            !cluster.spares.contains(*name),
            !members.contains_key(*name),
            node.accepted.is_none(),
            gpus,
            hardware.cpus(),
            gibibytes,
        )
    });
    candidates
}

fn take_all(context: &Context, plan: &mut Plan) {
    let demands = demands(context, &plan.clusters[context.name]);
    for demand in demands.iter().filter(|demand| demand.count == Count::All) {
        let members = &plan.clusters[context.name].members;
        let room = addresses::addresses_left(context, plan, members)
            .map_or(usize::MAX, |left| left.max(0) as usize)
            .min(rails::room(context, plan, demand.pool))
            .min(muster_hostlist::MAX_HOSTS.saturating_sub(members.len()));
        let mut allowance = LazyCell::new(|| Allowance::of(context, plan, members));
        let joining: Vec<_> = (candidates(context, plan, members).into_iter())
            .filter(|(name, _)| {
                members.get(*name).is_none_or(|member| member.role == Role::Compute)
            })
            .filter(|(_, node)| demand.fits(node))
            .filter(|(name, node)| members.contains_key(*name) || allowance.take(node))
            .take(room)
            .map(|(name, _)| name.clone())
            .collect();
        let members = &mut cluster_mut(plan, context).members;
        members.extend(joining.into_iter().map(|name| (name, demand.member())));
    }
}
