//! A figure is slow if it lies well under those of the node's peers. Nobody types a threshold.

use std::collections::BTreeMap;

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::{TestOutcome, Verdict},
    resources::Test,
};

use super::{Shop, TestRun};

const FEWEST_PEERS: usize = 3;
/// Each speaks for two nodes.
const FEWEST_PAIRS: usize = 2;
const MOST_PEERS: usize = 64;
/// Machines that are powered on together come up minutes apart.
const LATE_PEERS_SECONDS: u64 = 600;
/// Slow is under the median by this share of it, and by this many median deviations.
const LEAST_SHORTFALL: f64 = 0.1;
const DEVIATIONS: f64 = 5.0;
const UNCOMPARED: &str = "too few nodes of its kind have figures to compare it with";

type Peers<'a> = BTreeMap<&'a NodeName, &'a TestOutcome>;

impl Shop<'_, '_> {
    /// One SKU may match machines of several sizes.
    pub(super) fn are_peers(&self, a: &Node, b: &Node) -> bool {
        let (one, other) = (a.hardware(), b.hardware());
        let mut skus = self.world.intent.resources.skus.values();
        one.chip == other.chip
            && one.cpus() == other.cpus()
            && one.gpus.iter().map(|gpu| &gpu.name).eq(other.gpus.iter().map(|gpu| &gpu.name))
            && skus.all(|it| it.requires.fits(one, &a.labels) == it.requires.fits(other, &b.labels))
    }

    /// The verdicts on what the node has measured. `None` while they wait for its peers' figures.
    pub(super) fn judge(&mut self, name: &NodeName, run: &TestRun) -> Option<Vec<TestOutcome>> {
        let began = run.order.as_ref().filter(|_| !run.unjudged.is_empty()).map(|order| order.at);
        let is_patient = began.is_some_and(|at| !self.has_passed(at, LATE_PEERS_SECONDS));
        // A failure takes the node out, and waits for nothing.
        let may_wait = run.unjudged.iter().all(|outcome| outcome.verdict != Verdict::Failed);
        let judge = |outcome: &TestOutcome| {
            if outcome.verdict != Verdict::Passed || outcome.figures.is_empty() {
                return Some(outcome.clone());
            }
            let peers = self.figures_of_peers(name, run.partner(), outcome);
            let lacking = fewest_peers(&outcome.test).saturating_sub(peers.len());
            let coming = self.yet_to_measure(&outcome.test, is_patient);
            let coming = coming.filter(|it| !peers.contains_key(it) && self.is_witness(it, name));
            let will_be_enough = lacking > 0 && coming.take(lacking).count() == lacking;
            (!may_wait || !will_be_enough).then(|| compare(outcome, &peers))
        };
        run.unjudged.iter().map(judge).collect()
    }

    /// Whether the figures of `other` say what to expect of `name`.
    fn is_witness(&self, other: &NodeName, name: &NodeName) -> bool {
        let node = &self.world.nodes[name];
        let cluster_of = |node: &Node| node.rooted.as_ref().map(|it| it.cluster_id.clone());
        // Where members are root, a figure is their word.
        let is_credible = |it: &Node| it.rooted.is_none() || cluster_of(it) == cluster_of(node);
        let theirs = self.world.nodes.get(other);
        other != name && theirs.is_some_and(|it| self.are_peers(node, it) && is_credible(it))
    }

    /// The newest that each peer has measured.
    fn figures_of_peers(
        &self,
        name: &NodeName,
        partner: Option<&NodeName>,
        own: &TestOutcome,
    ) -> Peers<'_> {
        let upkeep = &self.plan.upkeep;
        let fresh = upkeep.runs.iter().flat_map(|(other, run)| {
            let mut nodes = [other].into_iter().chain(run.partner());
            // Two pairs that share a slow node are equally slow, which clears neither.
            let shares_a_node = nodes.any(|it| it == name || Some(it) == partner);
            let telling = run.unjudged.iter().filter(move |it| !shares_a_node || outdoes(it, own));
            telling.map(move |theirs| (other, theirs))
        });
        let stored = (upkeep.records.iter())
            .filter_map(|(other, record)| Some((other, &record.result(&own.test)?.outcome)));
        let mut peers = Peers::new();
        for (other, theirs) in fresh.chain(stored) {
            if theirs.test == own.test
                && theirs.verdict == Verdict::Passed
                && self.is_witness(other, name)
            {
                peers.entry(other).or_insert(theirs);
            }
            if peers.len() == MOST_PEERS {
                break;
            }
        }
        peers
    }

    /// Those that run the test now. With patience, also those that have yet to begin it.
    fn yet_to_measure(&self, test: &Test, is_patient: bool) -> impl Iterator<Item = &NodeName> {
        let runs = self.plan.upkeep.runs.iter().filter(move |(name, run)| {
            let will_begin =
                || self.is_on_its_way(name) || self.may_test(name, &self.world.nodes[*name], run);
            run.pending.contains(test)
                && run.unjudged.iter().all(|it| it.test != *test)
                && (run.is_running() || is_patient && will_begin())
        });
        runs.map(|(name, _)| name)
    }
}

fn fewest_peers(test: &Test) -> usize {
    if test.needs_partner() { FEWEST_PAIRS } else { FEWEST_PEERS }
}

fn outdoes(theirs: &TestOutcome, own: &TestOutcome) -> bool {
    own.figures.iter().any(|(figure, value)| {
        theirs.figures.get(figure).is_some_and(|theirs| *value < theirs * (1.0 - LEAST_SHORTFALL))
    })
}

fn compare(outcome: &TestOutcome, peers: &Peers) -> TestOutcome {
    let fewest = fewest_peers(&outcome.test);
    let slow = outcome.figures.iter().find_map(|(figure, value)| {
        let theirs =
            Vec::from_iter(peers.values().filter_map(|it| it.figures.get(figure)).copied());
        let count = theirs.len();
        let usual = shortfall(*value, theirs, fewest)?;
        Some(format!("{figure} is {value}, where {count} nodes of its kind have about {usual}"))
    });
    match slow {
        Some(detail) => TestOutcome { verdict: Verdict::Failed, detail, ..outcome.clone() },
        None if peers.len() < fewest => {
            TestOutcome { detail: UNCOMPARED.to_owned(), ..outcome.clone() }
        }
        None => outcome.clone(),
    }
}

/// The median, if the value falls short of it.
fn shortfall(value: f64, peers: Vec<f64>, fewest: usize) -> Option<f64> {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().filter(|_| values.len() >= fewest)
    };
    let usual = median(peers.clone())?;
    let deviation = median(peers.iter().map(|peer| (peer - usual).abs()).collect())?;
    (value < usual - (usual * LEAST_SHORTFALL).max(deviation * DEVIATIONS)).then_some(usual)
}

#[cfg(test)]
mod tests {
    use super::{FEWEST_PEERS, shortfall};

    #[test]
    fn slow_is_well_under_the_median_and_outside_the_spread() {
        let steady = || vec![478.0, 480.0, 481.0, 240.0, 479.0];
        assert_eq!(shortfall(420.0, steady(), FEWEST_PEERS), Some(479.0));
        assert_eq!(shortfall(440.0, steady(), FEWEST_PEERS), None);
        assert_eq!(shortfall(70.0, vec![80.0, 100.0, 120.0, 90.0, 110.0], FEWEST_PEERS), None);
        assert_eq!(shortfall(1.0, vec![480.0, 480.0], FEWEST_PEERS), None);
    }
}
