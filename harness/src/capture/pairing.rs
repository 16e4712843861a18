//! Finds the requests that a response answers, when no CM message says. A frame names only its receiver's QP.

use std::collections::BTreeSet;

use roce_spec::time::{MILLISECOND, Nanos};
use roce_spec::wire::Psn;

use super::flow::{Flow, FlowId, Seen};
use super::summary::Pairing;

/// An unpaired flow is filed again once its PSN has moved this far.
const DRIFT: u32 = 128;
/// How far outside the captured requests a response may lie, as when the capture drops or reorders frames.
const NEAR: u32 = 64;
/// How far requests may have run ahead of their responses.
const LEAD: u32 = 1 << 16;
const MAX_CANDIDATES: usize = 64;
/// A flow that has been silent this long is passed over for one that has not.
const STALE: Nanos = 10 * MILLISECOND;

/// The flows that have sent RC requests and have no way back yet, by path and PSN.
#[derive(Default)]
pub(super) struct Unpaired(BTreeSet<(u32, u32, FlowId)>);

impl Unpaired {
    /// Keeps a flow filed near `psn`.
    pub fn file(&mut self, id: FlowId, flow: &mut Flow, psn: Psn) {
        if flow.filed_at.is_none_or(|filed| psn.since(filed).unsigned_abs() > DRIFT) {
            self.remove(id, flow);
            self.0.insert((flow.path, psn.get(), id));
            flow.filed_at = Some(psn);
        }
    }

    pub fn remove(&mut self, id: FlowId, flow: &mut Flow) {
        if let Some(filed) = flow.filed_at.take() {
            self.0.remove(&(flow.path, filed.get(), id));
        }
    }

    /// The flows on `path` that are filed among `len` PSNs from `start`, which may wrap.
    fn filed(&self, path: u32, start: Psn, len: u32) -> impl Iterator<Item = FlowId> {
        let end = start.get() + len;
        let wrapped = end.checked_sub(1 << 24).map(|end| self.0.range((path, 0, 0)..(path, end, 0)));
        let entries = self.0.range((path, start.get(), 0)..(path, end, 0)).chain(wrapped.into_iter().flatten());
        entries.map(|&(_, _, id)| id).take(MAX_CANDIDATES)
    }

    /// The flow on `path` whose requests a response fits best. `must_exist` says that its request was captured.
    pub fn find(&self, flows: &[Flow], path: u32, seen: &Seen<'_>, must_exist: bool) -> Option<(FlowId, Pairing)> {
        let psn = seen.packet.bth.psn;
        let search = |len: u32, limit: u32| {
            let ranked = self.filed(path, psn - DRIFT - NEAR, len).filter_map(|id| {
                let (flow, distance) = (&flows[id], flows[id].stream.as_ref()?.progress.distance(psn));
                let other_port = flow.opening?.source_port != seen.route.source_port;
                let rank = (seen.at.abs_diff(flow.last_at) > STALE, distance > 0, other_port);
                (distance <= limit).then_some((rank, distance, id))
            });
            let (mut best, mut tied) = (None, false);
            for candidate @ (rank, ..) in ranked {
                let best = best.get_or_insert(candidate);
                tied = if rank < best.0 { false } else { tied || (rank == best.0 && candidate != *best) };
                *best = candidate.min(*best);
            }
            best.map(|(_, _, id)| (id, if tied { Pairing::Guess } else { Pairing::Psn }))
        };
        search(2 * (DRIFT + NEAR), 0)
            .or_else(|| search(LEAD, 0))
            .or_else(|| search(2 * (DRIFT + NEAR), NEAR))
            .or_else(|| must_exist.then(|| search(1 << 24, u32::MAX)).flatten())
    }
}

/// The flows paired by PSN that ran beside another with like PSNs. Lost frames could have crossed such pairs.
pub(super) fn contested(flows: &[Flow]) -> Vec<bool> {
    let start = |flow: &Flow| Some((flow.path, flow.stream.as_ref()?.progress.first.get(), flow.opening?.at));
    let mut starts: Vec<_> = flows.iter().enumerate().filter_map(|(id, flow)| Some((start(flow)?, id))).collect();
    starts.sort_unstable();
    let mut contested = vec![false; flows.len()];
    for &[((path, psn, _), id), ((other_path, other_psn, _), other)] in starts.array_windows() {
        if path == other_path && other_psn - psn <= 2 * NEAR {
            contested[id] = flows[id].pairing != Pairing::Cm;
            contested[other] = flows[other].pairing != Pairing::Cm;
        }
    }
    contested
}
