//! Where a node stands, and whether Muster may work on it there.

use muster_model::{
    inventory::Node,
    names::NodeName,
    resources::{HealthPolicy, Role},
};

use super::Shop;
use crate::{ClusterPlan, Context, Harm, Member, evidence::under_drain};

pub(super) struct Seated<'a, 'p> {
    pub context: Context<'a>,
    pub cluster: &'p ClusterPlan,
    pub member: &'p Member,
}

impl<'a> Shop<'a, '_> {
    pub(super) fn seat(&self, name: &NodeName) -> Option<Seated<'a, '_>> {
        let (cluster_name, cluster, member) = self.plan.membership(name)?;
        let (name, deployment) = self.world.intent.deployments.get_key_value(cluster_name)?;
        let context = Context { world: self.world, name, deployment, stamp: self.stamp };
        Some(Seated { context, cluster, member })
    }

    /// The clusters that take orders and are to go on.
    pub(super) fn clusters(&self) -> Vec<Context<'a>> {
        let mut contexts = self.world.contexts(self.stamp);
        contexts.retain(|context| {
            context.deployment.deletion.is_none()
                && !self.plan.is_ahead(&self.plan.clusters[context.name])
        });
        contexts
    }

    pub(super) fn policy(&self, name: &NodeName) -> Option<&'a HealthPolicy> {
        Some(&self.seat(name)?.context.deployment.profile.health)
    }

    /// Someone may have their hands in it.
    pub(super) fn is_in_human_hands(&self, name: &NodeName, node: &Node) -> bool {
        let in_slurm = self.seat(name).and_then(|seat| seat.context.report()?.nodes.get(name));
        node.drained_by_admin.is_some()
            || self.world.held_off.contains_key(&**name)
            || in_slurm.is_some_and(|state| state.is_drained_by_others())
            || self.underway.of(self.plan, name).is_some()
    }

    /// In no cluster, and not on its way out of one.
    pub(super) fn is_free(&self, name: &NodeName, node: &Node) -> bool {
        node.is_clean()
            && !self.plan.releasing.contains_key(name)
            && !self.plan.orphans.contains_key(name)
            && self.plan.membership(name).is_none()
    }

    /// Proven to hold no job, and to get none.
    pub(super) fn is_empty(&self, name: &NodeName, node: &Node, harm: Harm) -> bool {
        let Some(Seated { context, cluster, .. }) = self.seat(name) else {
            return self.is_free(name, node);
        };
        context.deployment.deletion.is_none()
            && !self.plan.is_ahead(cluster)
            && !self.plan.orphans.contains_key(name)
            && under_drain(&context, cluster, harm).is_clear()
    }

    /// Its agent takes tests, and no job ran there when last heard. One may start at any moment.
    pub(super) fn is_idle(&self, name: &NodeName, node: &Node) -> bool {
        let is_unused = match self.seat(name) {
            None => self.is_free(name, node),
            Some(Seated { context, cluster, member }) => {
                member.pool.is_some()
                    && !self.plan.is_ahead(cluster)
                    && node.has_heard(&cluster.id, 0)
                    && context.report().is_some_and(|report| !report.is_busy(name))
            }
        };
        is_unused && node.answers.is_some()
    }

    /// Never a node with other duties.
    pub(super) fn may_restart(&self, name: &NodeName, node: &Node) -> bool {
        self.seat(name).is_none_or(|seat| seat.member.role == Role::Compute)
            && (node.booted.is_none() || self.world.provisioning().is_some())
    }
}
