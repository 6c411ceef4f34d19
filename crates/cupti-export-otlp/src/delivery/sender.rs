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
const FINISHING_BACKOFF: Duration = Duration::from_millis(500);
/// How long one request is retried. The short time is for an offline export, which a person is
/// waiting for.
const SHORT_RETRY_TIME: Duration = Duration::from_secs(30);
const LONG_RETRY_TIME: Duration = Duration::from_secs(300);
/// An offline export gives up after this many refusals in a row.
const MAX_REFUSALS: u32 = 3;

/// Closes the queue however the sender ends, so that no thread waits on it for ever.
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
        let gives_up = match verdict {
            Verdict::Accepted { rejected } => {
                queue.update(|status| status.has_accepted = true);
                queue.complete(rejected, message);
                refusals = 0;
                continue;
            }
            // A proxy answers "no such service" while its collector restarts, so one such answer is
            // not final.
            Verdict::Unsupported | Verdict::Refused => {
                queue.update(|status| {
                    status.was_unsupported |= matches!(verdict, Verdict::Unsupported)
                });
                refusals += 1;
                policy.offline && refusals >= MAX_REFUSALS
            }
            Verdict::Retry { .. } => policy.offline,
        };
        queue.complete(u64::MAX, message);
        if gives_up {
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
        queue.update(|status| status.retry_error.clone_from(&outcome.message));

        let usual = if after.is_some() { LONG_RETRY_TIME } else { SHORT_RETRY_TIME };
        let retry_time =
            if policy.offline { policy.wait.unwrap_or(usual) } else { LONG_RETRY_TIME };
        let left = retry_time.saturating_sub(began.elapsed());
        let asked = after.unwrap_or_default();
        if policy.offline && asked >= left {
            return outcome;
        }
        // Wait out the delay that the collector asked for, even if this request is then given up or
        // the sink is finishing. The delay applies to the next request too.
        sleep(asked.min(LONG_RETRY_TIME)).await;
        if asked >= left {
            return outcome;
        }
        let is_finishing = !policy.offline && queue.status().is_finishing;
        let longest = if is_finishing { FINISHING_BACKOFF } else { LONGEST_BACKOFF };
        let delay = jitter(backoff.min(longest)).min(left).saturating_sub(asked);
        _ = timeout(delay, queue.finishing.notified()).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// A random time from half to all of `delay`, so that the ranks of a job do not all retry at once.
fn jitter(delay: Duration) -> Duration {
    let random = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
    delay.mul_f64(0.5 + random / 2.0)
}
