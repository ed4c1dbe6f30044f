//! How each dispatch of a command buffer waits for those before it.

use crate::dispatcher::Dispatch;

pub struct Order {
    pub follows_barrier: bool,
    /// For a chained one, how many chained workgroups must have finished.
    pub awaited: Option<u32>,
}

pub fn orders(dispatches: &[Dispatch]) -> impl Iterator<Item = Order> {
    let (mut counted, mut awaited, mut was_chained) = (0, 0, None);
    dispatches.iter().map(move |&Dispatch { overlaps, is_chained, grid, .. }| {
        // The count knows nothing of other dispatches, nor they of it.
        let follows_barrier = was_chained
            .replace(is_chained)
            .is_some_and(|was_chained| was_chained != is_chained || !(overlaps || is_chained));
        if is_chained {
            awaited = if overlaps { awaited } else { counted };
            counted += grid.iter().product::<u32>();
        }
        Order { follows_barrier, awaited: is_chained.then_some(awaited) }
    })
}
