//! Collectors that are down, slow, throttling, refusing and back again.

use std::sync::{Arc, Mutex};

use cupti_export_otlp::OtlpSink;
use cupti_export_otlp::test_collector::Answer;
use cupti_records::{Batch, Sink};

use super::*;

const BRIEFLY: Duration = Duration::from_millis(300);
const FOREVER: Duration = Duration::from_secs(3600);

/// Gives these answers to the first requests for spans, and notes when each request came.
fn script(collector: &TestCollector, answers: Vec<Answer>) -> Arc<Mutex<Vec<Instant>>> {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let (noted, mut answers) = (arrivals.clone(), answers.into_iter());
    collector.answer(move |request| {
        if !request.is_traces {
            return Answer::Accept;
        }
        noted.lock().unwrap().push(Instant::now());
        answers.next().unwrap_or(Answer::Accept)
    });
    arrivals
}

/// Makes `count` requests of ten spans each.
fn send(sink: &mut OtlpSink, count: usize) -> Result<(), cupti_records::StreamError> {
    (0..count).try_for_each(|_| sink.write(&Batch::new(slow_kernels(10))).and(sink.flush()))
}

#[test]
fn a_collector_that_is_down_gives_one_error_with_the_undelivered_count() {
    for (protocol, offline) in PROTOCOLS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let collector = TestCollector::down(protocol, None).unwrap();
        let settings = collector.sink().offline(offline).wait(Duration::from_secs(1));
        let error = export(settings, slow_kernels(5)).1.unwrap();
        assert!(
            error.starts_with("OTLP: 5 of 5 spans and 3 of 3 metric points were not"),
            "{error}"
        );
        assert!(error.contains(collector.url()) && error.contains("refused"), "{error}");
    }
}

#[test]
fn a_collector_that_comes_back_gets_everything_once() {
    for protocol in PROTOCOLS {
        let mut collector = TestCollector::down(protocol, None).unwrap();
        let mut sink = collector.sink().wait(FOREVER).build().unwrap();
        send(&mut sink, 3).unwrap();
        std::thread::sleep(BRIEFLY);
        collector.come_up().unwrap();
        wait_until(|| collector.spans().len() == 30);

        let arrivals = script(&collector, vec![Answer::HangUp, Answer::Unavailable]);
        send(&mut sink, 2).unwrap();
        let outcome = sink.finish().map_err(|error| error.to_string());
        assert_eq!((outcome, collector.spans().len()), (Ok(()), 50));
        assert_eq!(arrivals.lock().unwrap().len(), 4);
    }
}

#[test]
fn a_live_sink_drops_rather_than_wait_for_a_stuck_collector() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        collector.answer(|_| Answer::Delay(FOREVER));
        let settings = collector.sink().queue_bytes(1).timeout(FOREVER).wait(BRIEFLY);
        let mut sink = settings.build().unwrap();
        send(&mut sink, 20).unwrap();
        assert!(sink.monitor().report().spans.undelivered >= 180, "one is queued, one in flight");
        let error = sink.finish().unwrap_err().to_string();
        assert!(error.contains("200 of 200 spans") && error.contains("too slow"), "{error}");
    }
}

#[test]
fn an_offline_sink_waits_for_a_slow_collector() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        collector.answer(|_| Answer::Delay(Duration::from_millis(20)));
        let mut sink = collector.sink().offline(true).queue_bytes(1).build().unwrap();
        send(&mut sink, 10).unwrap();
        assert!(collector.spans().len() >= 80, "one is queued, one in flight");
        sink.finish().unwrap();
        assert_eq!(collector.spans().len(), 100);
    }
}

#[test]
fn a_request_that_times_out_is_sent_again() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        let arrivals = script(&collector, vec![Answer::Delay(FOREVER)]);
        let settings = collector.sink().environment([("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")]);
        assert_eq!(export(settings.offline(true), slow_kernels(4)).0.spans.delivered, 4);
        assert!(arrivals.lock().unwrap().len() >= 2);
    }
}

#[test]
fn a_retry_waits_for_the_delay_that_the_collector_asks_for() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        let arrivals = script(&collector, vec![Answer::Throttle(1)]);
        assert_eq!(export(collector.sink().wait(FOREVER), slow_kernels(4)).0.spans.delivered, 4);
        let arrivals = arrivals.lock().unwrap();
        assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(1));
    }
}

#[test]
fn refusals_and_partial_successes_are_counted_and_not_retried() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        let answers = vec![Answer::Refuse("bad".into()), Answer::Partial(3), Answer::Accept];
        let arrivals = script(&collector, answers);
        let mut sink = collector.sink().offline(true).build().unwrap();
        send(&mut sink, 3).unwrap();
        let error = sink.finish().unwrap_err().to_string();
        assert!(error.contains("13 of 30 spans") && error.contains("too old"), "{error}");
        assert_eq!(arrivals.lock().unwrap().len(), 3);
    }
}

#[test]
fn an_offline_export_stops_when_nothing_gets_through() {
    let collector = collector();
    collector.answer(|_| Answer::Refuse("no key".into()));
    let mut sink = collector.sink().offline(true).queue_bytes(1).build().unwrap();
    let error = send(&mut sink, 100).unwrap_err().to_string();
    assert!(
        error.contains("stopped there") && error.contains("400 Bad Request: no key"),
        "{error}"
    );
}

#[test]
fn a_collector_of_traces_alone_is_no_failure_but_a_wrong_url_is() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        collector.answer(|it| if it.is_traces { Answer::Accept } else { Answer::Unsupported });
        assert_eq!(
            export(collector.sink().offline(true), slow_kernels(2)).0.to_string(),
            "OTLP: delivered 2 spans and 0 metric points; the collector takes no metrics"
        );
        let no_spans = || export(collector.sink().offline(true), vec![kernel("k", 0, 0, 1)]);
        assert_eq!(
            no_spans().0.to_string(),
            "OTLP: delivered 0 spans and 0 metric points; the collector takes no metrics"
        );
        collector.answer(|_| Answer::Unsupported);
        let error = no_spans().1.unwrap();
        assert!(error.starts_with("OTLP: 3 of 3 metric points were not delivered"), "{error}");
    }
}

#[test]
fn metrics_are_tried_again_after_the_collector_had_no_such_service() {
    for protocol in PROTOCOLS {
        let collector = TestCollector::start(protocol).unwrap();
        let mut answers = vec![Answer::Unsupported; 5];
        collector.answer(move |_| answers.pop().unwrap_or(Answer::Accept));
        let settings = collector.sink().metrics_interval(Duration::from_millis(1));
        let mut sink = settings.wait(FOREVER).build().unwrap();
        for ms in 0..7 {
            sink.write(&Batch::ordered(vec![kernel("k", 0, ms * 1000, 1)])).unwrap();
        }
        let error = sink.finish().unwrap_err().to_string();
        assert!(error.starts_with("OTLP: 15 of 21 metric points were not delivered"), "{error}");
        let last = collector.points().into_iter().rfind(|it| it.metric == "gpu.kernel.count");
        assert_eq!(last.unwrap().value, 7.0);
    }
}
