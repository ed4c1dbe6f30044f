//! Getting images' embeddings while other sequences go on, and keeping an image within one step.

use std::time::Duration;

use super::Scheduler;
use crate::Failure;
use crate::sequence::Need;

/// How often the engine looks for embeddings while it has nothing else to do.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Scheduler {
    pub(super) fn fetch_media(&mut self) {
        let (config, max_rows) = (&self.cache.config, self.cache.device.max_rows());
        for sequence in &mut self.running {
            if sequence.loading.is_some() || sequence.reply.has_ended() {
                continue;
            }
            let to_come = sequence.media.ranges().filter(|it| it.end > sequence.submitted);
            let rows = to_come.map(|it| it.len()).max().unwrap_or(0);
            let fetched = match config.has_bidirectional_media && rows > max_rows {
                true => Err(format!(
                    "the image needs a step of {rows} tokens, but the device has room for only \
                     {max_rows}: free some of its memory, or use a smaller model"
                )),
                false => sequence.media.fetch(sequence.submitted, config.embedding_width),
            };
            match fetched {
                Ok(count) => sequence.reply.summary.fetched_media += count,
                Err(cause) => sequence.reply.fail(Failure::Media(cause)),
            }
        }
    }

    /// How long a busy engine can sleep.
    pub(super) fn media_wait(&self) -> Duration {
        let only_waits = self.pending_steps.is_empty()
            && !self.running.is_empty()
            && self.running.iter().all(|it| it.need() == Need::Embeddings);
        if only_waits { POLL_INTERVAL } else { Duration::ZERO }
    }

    /// Moves the end of each sequence's rows out of any media: past it if the step has room.
    pub(super) fn keep_media_whole(&self, rows: &mut [usize]) {
        let mut spare = self.cache.device.max_rows() - rows.iter().sum::<usize>();
        for (sequence, rows) in self.running.iter().zip(rows).filter(|it| *it.1 > 0) {
            let end = sequence.submitted + *rows;
            let Some(media) = sequence.media.cut_at(end) else { continue };
            let moved = if media.end - end <= spare { media.end } else { media.start };
            (*rows, spare) = (moved - sequence.submitted, spare + end - moved);
        }
    }
}
