//! Splitting each cluster into well-connected parts. Clusters do not affect each other, so threads take them apart.

use fastrand::Rng;

use super::Level;
use crate::graph::labels::{Groups, renumber};
use crate::graph::tally::Tally;
use crate::graph::team::random;

/// A part of a cluster, which is named for its first node.
#[derive(Clone, Copy)]
struct Part {
    volume: f64,
    /// The weight of its edges to the rest of the cluster.
    outward: f32,
    grown: bool,
}

#[derive(Default)]
struct Scratch {
    tally: Tally<f64>,
    parts: Vec<Part>,
    /// The parts that a node may join: each with the weight of the edges to it, and the gain.
    offers: Vec<(u32, f64, f64)>,
}

impl Level<'_> {
    /// Each node's part, numbered cluster by cluster, and the number of parts.
    pub(super) fn refine(&self, labels: &[u32], clusters: usize, randomness: f64, seed: u64) -> (Vec<u32>, usize) {
        let (mut groups, mut order) = (Groups::new(labels, clusters), Rng::with_seed(seed));
        groups
            .starts
            .windows(2)
            .for_each(|ends| order.shuffle(&mut groups.members[ends[0] as usize..ends[1] as usize]));
        let (mut places, mut joined) = (vec![0u32; labels.len()], vec![0; labels.len()]);
        groups.members.iter().zip(0..).for_each(|(&node, place)| places[node as usize] = place);
        let mut rest = &mut joined[..];
        let items =
            (0..clusters).map(|cluster| (cluster, rest.split_off_mut(..groups.of(cluster).len()).unwrap_or_default()));
        self.team.each(items, |scratch, (cluster, joined)| {
            let first = groups.starts[cluster];
            let local = |node: u32| places[node as usize].wrapping_sub(first) as usize;
            self.split(groups.of(cluster), local, joined, randomness, &mut random(seed, cluster as u64), scratch);
            joined.iter_mut().for_each(|part| *part += first);
        });
        let count = renumber(&mut joined);
        places.iter_mut().for_each(|place| *place = joined[*place as usize]);
        (places, count)
    }

    /// `local` gives a node's place among `members`, or one past them.
    fn split(
        &self,
        members: &[u32],
        local: impl Fn(u32) -> usize,
        joined: &mut [u32],
        randomness: f64,
        random: &mut Rng,
        Scratch { tally, parts, offers }: &mut Scratch,
    ) {
        joined.iter_mut().zip(0..).for_each(|(part, at)| *part = at);
        parts.clear();
        parts.reserve_exact(members.len());
        parts.extend(members.iter().enumerate().map(|(at, &node)| {
            let within = self.network.along(members, at).iter().filter(|edge| local(edge.to) < members.len());
            Part { volume: self.volumes[node as usize], outward: within.map(|edge| edge.weight).sum(), grown: false }
        }));
        let total: f64 = parts.iter().map(|part| part.volume).sum();
        let well_connected = |part: &Part| f64::from(part.outward) >= self.chance * part.volume * (total - part.volume);

        for at in 0..members.len() {
            let (own, edges) = (parts[at], self.network.along(members, at));
            if own.grown || !well_connected(&own) {
                continue;
            }
            let within = edges.iter().filter_map(|edge| Some((*joined.get(local(edge.to))?, f64::from(edge.weight))));
            tally.count(edges.len(), within);
            let gain = |part: u32, weight: f64| weight - self.chance * own.volume * parts[part as usize].volume;
            offers.clear();
            offers.push((at as u32, 0.0, 0.0));
            let mut best = 0.0;
            for (part, weight) in tally.sums() {
                let gain = gain(part, weight);
                if gain >= (best - FAR * randomness).max(0.0) && well_connected(&parts[part as usize]) {
                    offers.push((part, weight, gain));
                    best = gain.max(best);
                }
            }
            let (part, weight) = choose(offers, best, randomness, random);
            if part as usize != at {
                let target = &mut parts[part as usize];
                let outward = target.outward + own.outward - 2.0 * weight as f32;
                (*target, joined[at]) = (Part { volume: target.volume + own.volume, outward, grown: true }, part);
            }
        }
    }
}

/// An offer that is this many times the randomness below the best has no chance worth computing.
const FAR: f64 = 12.0;

/// One of the offers, with a chance in proportion to exp(gain / randomness).
fn choose(offers: &mut Vec<(u32, f64, f64)>, best: f64, randomness: f64, random: &mut Rng) -> (u32, f64) {
    offers.retain(|offer| offer.2 >= best - FAR * randomness);
    let mut chosen = 0;
    if offers.len() > 1 {
        let mut total = 0.0;
        for offer in offers.iter_mut() {
            total += libm::exp((offer.2 - best) / randomness);
            offer.2 = total;
        }
        let target = random.f64() * total;
        chosen = offers.iter().position(|offer| offer.2 > target).unwrap_or(0);
    }
    (offers[chosen].0, offers[chosen].1)
}
