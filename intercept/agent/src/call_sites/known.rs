//! What has been learned about each launch of the job's loop, and the call sites that gputap has been told of.
//!
//! A remembered shape must never be reported for a call with other inputs. So shapes are remembered under a
//! *fingerprint* of the tensors in the calling Python frame, and only where that has been seen to decide them.

use std::collections::{HashMap, HashSet};

use foldhash::fast::FixedState;
use gputap_ring::record::{CallSite, Phase};

use super::Origin;
use super::learning::Unknown;
use super::memory::mix;
use super::operators::{self, Observation};
use super::stacks::Stacks;
use crate::emitter::Emitter;
use crate::name::{Name, intern};

/// Shapes are remembered only after this many observations that did not contradict each other.
const OBSERVATIONS_OF_SHAPES: u8 = 3;
/// With more, all are forgotten, and described again when they are next used.
const MAX_SENT: usize = 100_000;

/// A launch as the job's loop repeats it.
#[derive(Clone, Copy)]
pub(super) struct KnownLaunch {
    pub(super) origin: Origin,
    pub(super) phase: Phase,
    pub(super) operator: Option<&'static Name<'static>>,
    /// Its call site with no shapes, or 0 until that has been sent.
    site: u64,
    /// The last fingerprint that had a remembered call site, and that call site.
    last_shapes: (u64, u64),
    observations: u8,
    misses: u8,
    /// Whether it is within a product, though perhaps as a copy.
    pub(super) needs_fingerprint: bool,
    /// False once the calling frame has been seen to hold no tensor like the product's first operand.
    pub(super) has_telling_frame: bool,
    has_shapes: bool,
    is_unpredictable: bool,
}

impl KnownLaunch {
    pub(super) fn new(origin: Origin, phase: Phase) -> Self {
        Self {
            origin,
            phase,
            operator: None,
            site: 0,
            last_shapes: (0, 0),
            observations: 0,
            misses: 0,
            needs_fingerprint: false,
            has_telling_frame: true,
            has_shapes: false,
            is_unpredictable: false,
        }
    }

    pub(super) fn set_origin(&mut self, origin: Origin) {
        if origin.key() != self.origin.key() {
            (self.origin, self.site, self.last_shapes) = (origin, 0, (0, 0));
        }
    }
}

/// One launch, as it happens.
pub(super) struct Sighting<'a> {
    pub(super) key: u64,
    pub(super) is_kernel: bool,
    /// 0 if the frame's tensors say nothing of the operator's.
    pub(super) fingerprint: u64,
    pub(super) observation: Option<&'a Observation>,
}

#[derive(Default)]
pub(super) struct Sites {
    /// Call sites with shapes, by the launch's key and fingerprint.
    with_shapes: HashMap<u64, u64, FixedState>,
    sent: HashSet<u64, FixedState>,
}

impl Sites {
    pub(super) fn bytes(&self) -> usize {
        40 * self.with_shapes.len()
    }

    pub(super) fn forget_learned(&mut self) {
        self.with_shapes = HashMap::default();
    }

    /// Returns the call site's id, or 0 if gputap could not be told what it stands for.
    #[cold]
    fn send(&mut self, known: &KnownLaunch, call: Name<'_>, is_first: bool, stacks: &Stacks, to: &mut Emitter) -> u64 {
        let [module, operator] = [known.origin.module, known.operator].map(|name| name.copied().unwrap_or_default());
        let stack = stacks.text(known.origin.stack);
        let content = [stack.id, module.id, operator.id, call.id, known.phase as u64, is_first.into()];
        let id = Name::new(content.map(u64::to_le_bytes).as_flattened()).id;
        if !self.sent.contains(&id) {
            let record = CallSite {
                id,
                stack: stack.id,
                module: module.id,
                operator: operator.id,
                call: call.id,
                phase: known.phase as u32,
                is_first_kernel: is_first.into(),
            };
            if !to.emit(&record, &[stack, module, operator, call]) {
                return 0;
            }
            if self.sent.len() == MAX_SENT {
                self.sent.clear();
            }
            self.sent.insert(id);
        }
        id
    }

    /// The call site that is a stack and nothing more.
    pub(super) fn of_stack(&mut self, stack: u64, stacks: &Stacks, emitter: &mut Emitter) -> u64 {
        let place = KnownLaunch::new(Origin { stack, module: None }, Phase::Unknown);
        self.send(&place, Name::default(), false, stacks, emitter)
    }

    /// The call site of a launch, and what a window of observation could still tell of it.
    #[inline]
    pub(super) fn site_of(
        &mut self,
        known: &mut KnownLaunch,
        launch: &Sighting<'_>,
        stacks: &Stacks,
        emitter: &mut Emitter,
    ) -> (u64, Option<Unknown>) {
        let is_predictable = launch.fingerprint != 0 && !known.is_unpredictable;
        if known.has_shapes && is_predictable && known.last_shapes.0 != launch.fingerprint {
            let site = self.with_shapes.get(&mix(launch.key, launch.fingerprint));
            known.last_shapes = site.map_or((0, 0), |&site| (launch.fingerprint, site));
        }
        let remembered = Some(known.last_shapes.1).filter(|&site| site != 0);
        let (mut site, unknown) = match (known.observations, remembered) {
            (0, _) => (None, Some(Unknown::Operator { misses: known.misses })),
            _ if !known.has_shapes => (None, None),
            _ if !is_predictable => (None, Some(Unknown::UnpredictableShapes)),
            (..OBSERVATIONS_OF_SHAPES, _) => (None, Some(Unknown::Operator { misses: known.misses + 1 })),
            (_, None) => (None, Some(Unknown::NewShapes)),
            (_, site) => (site, None),
        };
        match launch.observation {
            Some(observation) => site = self.learn(known, launch, observation, stacks, emitter),
            // One instruction may launch many times before its operator is seen to begin, which is no miss.
            None if unknown.is_some() && operators::window().is_none() => known.misses = (known.misses + 1).min(16),
            None => {}
        }
        if site.is_none() && known.site == 0 {
            known.site = self.send(known, Name::default(), false, stacks, emitter);
        }
        (site.unwrap_or(known.site), unknown)
    }

    /// Returns the launch's call site, if that has shapes.
    #[cold]
    fn learn(
        &mut self,
        known: &mut KnownLaunch,
        launch: &Sighting<'_>,
        observation: &Observation,
        stacks: &Stacks,
        emitter: &mut Emitter,
    ) -> Option<u64> {
        let operator = Name::new(observation.operator.bytes());
        if operator.id != known.operator.map_or(0, |name| name.id) && operator.id != 0 {
            (known.operator, known.site) = (intern(operator), 0);
        }
        known.observations = known.observations.saturating_add(1);
        known.needs_fingerprint |= observation.product.is_some();
        let product = observation.product.as_ref().filter(|_| observation.is_product)?;
        known.has_shapes = true;
        let is_first = launch.is_kernel && !product.has_launched_a_kernel;
        let site =
            Some(self.send(known, Name::new(product.call.bytes()), is_first, stacks, emitter)).filter(|&id| id != 0)?;
        if launch.fingerprint != 0 && !known.is_unpredictable {
            let earlier = self.with_shapes.insert(mix(launch.key, launch.fingerprint), site);
            known.is_unpredictable = earlier.is_some_and(|earlier| earlier != site);
        }
        Some(site)
    }
}
