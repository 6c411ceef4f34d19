//! Sends one signal's requests in turn, and retries them as the OTLP specification says.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use tokio::time::{sleep, timeout};

use super::Policy;
use super::client::Client;
use super::queue::Queue;
use super::wire::{Outcome, Verdict};
use crate::target::Signal;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// A live sink that is finishing has little time, and tries more often.
const HURRIED_BACKOFF: Duration = Duration::from_millis(500);
/// How long one request is tried. The short time is for a person who waits for an offline export.
const SHORT_PATIENCE: Duration = Duration::from_secs(30);
const LONG_PATIENCE: Duration = Duration::from_secs(300);
/// An offline export gives up after this many refusals in a row.
const MAX_REFUSALS: u32 = 3;

/// However the courier ends, nobody is left waiting on its queue.
struct CloseOnDrop<'a>(&'a Queue);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub async fn run(queues: Arc<[Queue; 2]>, signal: Signal, client: Client, policy: Policy) {
    let queue = &queues[signal as usize];
    let _close = CloseOnDrop(queue);
    let mut refusals = 0;
    loop {
        let body = client.frame(queue.next().await.body);
        let Outcome { verdict, message } = deliver(&client, body, queue, policy).await;
        let is_hopeless = match verdict {
            Verdict::Accepted { rejected } => {
                queue.update(|status| status.has_accepted = true);
                queue.settle(rejected, message);
                refusals = 0;
                continue;
            }
            // A proxy says "no such service" while its collector restarts, so that is not final either.
            Verdict::Unsupported | Verdict::Refused => {
                queue.update(|status| {
                    status.was_unsupported |= matches!(verdict, Verdict::Unsupported)
                });
                refusals += 1;
                policy.offline && refusals >= MAX_REFUSALS
            }
            Verdict::Retry { .. } => policy.offline,
        };
        queue.settle(u64::MAX, message);
        if is_hopeless {
            return;
        }
    }
}

/// Tries until the outcome is final or time is up.
async fn deliver(client: &Client, body: Bytes, queue: &Queue, policy: Policy) -> Outcome {
    let began = Instant::now();
    let mut backoff = FIRST_BACKOFF;
    loop {
        let outcome = client.send(body.clone()).await;
        let Verdict::Retry { after } = outcome.verdict else { return outcome };
        queue.update(|status| status.setback.clone_from(&outcome.message));

        let usual = if after.is_some() { LONG_PATIENCE } else { SHORT_PATIENCE };
        let patience = if policy.offline { policy.wait.unwrap_or(usual) } else { LONG_PATIENCE };
        let left = patience.saturating_sub(began.elapsed());
        let asked = after.unwrap_or_default();
        if policy.offline && asked >= left {
            return outcome;
        }
        // What the collector asks for holds for the next request too, and in a hurry.
        sleep(asked.min(LONG_PATIENCE)).await;
        if asked >= left {
            return outcome;
        }
        let is_hurried = !policy.offline && queue.status().is_hurried;
        let longest = if is_hurried { HURRIED_BACKOFF } else { LONGEST_BACKOFF };
        let pause = jitter(backoff.min(longest)).min(left).saturating_sub(asked);
        _ = timeout(pause, queue.hurried.notified()).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// From half to all of `pause`, so that the ranks of a job do not come back together.
fn jitter(pause: Duration) -> Duration {
    let random = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
    pause.mul_f64(0.5 + random / 2.0)
}
