//! Cumulative counters and histograms as what they grew by since the last request that arrived.

use foldhash::HashMap;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, ExponentialHistogramDataPoint, NumberDataPoint};
use prost::Message;

const DELTA: i32 = AggregationTemporality::Delta as i32;

/// The encoded resource, the metric's name and the encoded attributes.
type Series = (Vec<u8>, String, Vec<Vec<u8>>);

/// The cumulative value of each series.
#[derive(Default)]
pub(super) struct Totals {
    counters: HashMap<Series, NumberDataPoint>,
    histograms: HashMap<Series, ExponentialHistogramDataPoint>,
}

impl Totals {
    /// Takes these totals off a request's, and returns what the request had.
    pub(super) fn subtract_from(&self, request: &mut ExportMetricsServiceRequest) -> Self {
        let mut now = Self::default();
        for rank in &mut request.resource_metrics {
            let resource = rank.resource.as_ref().map(Message::encode_to_vec).unwrap_or_default();
            for metric in rank.scope_metrics.iter_mut().flat_map(|scope| &mut scope.metrics) {
                let series = |attributes: &[KeyValue]| -> Series {
                    (resource.clone(), metric.name.clone(), attributes.iter().map(Message::encode_to_vec).collect())
                };
                match &mut metric.data {
                    Some(Data::Sum(sum)) if sum.is_monotonic => {
                        sum.aggregation_temporality = DELTA;
                        for point in &mut sum.data_points {
                            let (series, total) = (series(&point.attributes), point.clone());
                            self.counters.get(&series).into_iter().for_each(|before| subtract_number(point, before));
                            now.counters.insert(series, total);
                        }
                    }
                    Some(Data::ExponentialHistogram(histogram)) => {
                        histogram.aggregation_temporality = DELTA;
                        for point in &mut histogram.data_points {
                            // A rank that turns out to be sampled gains attributes, and its counts go on.
                            let name = &point.attributes[..point.attributes.len().min(1)];
                            let (series, total) = (series(name), point.clone());
                            self.histograms.get(&series).into_iter().for_each(|before| subtract_calls(point, before));
                            now.histograms.insert(series, total);
                        }
                    }
                    _ => {}
                }
            }
        }
        now
    }

    pub(super) fn update(&mut self, newer: Self) {
        self.counters.extend(newer.counters);
        self.histograms.extend(newer.histograms);
    }
}

fn subtract_number(point: &mut NumberDataPoint, before: &NumberDataPoint) {
    point.start_time_unix_nano = before.time_unix_nano;
    match (&mut point.value, before.value) {
        (Some(Value::AsInt(now)), Some(Value::AsInt(before))) => *now -= before,
        (Some(Value::AsDouble(now)), Some(Value::AsDouble(before))) => *now -= before,
        _ => {}
    }
}

/// A series' buckets only ever spread, so its scale never rises and it has every earlier bucket.
fn subtract_calls(point: &mut ExponentialHistogramDataPoint, before: &ExponentialHistogramDataPoint) {
    point.start_time_unix_nano = before.time_unix_nano;
    point.count -= before.count;
    point.zero_count -= before.zero_count;
    point.sum = point.sum.zip(before.sum).map(|(now, before)| now - before);
    // Those of the new calls alone are not known.
    (point.min, point.max) = (None, None);
    let Some((now, earlier)) = point.positive.as_mut().zip(before.positive.as_ref()) else { return };
    for (bucket, count) in (earlier.offset..).zip(&earlier.bucket_counts) {
        now.bucket_counts[((bucket >> (before.scale - point.scale)) - now.offset) as usize] -= count;
    }
}

#[cfg(test)]
mod tests {
    use gputap_tables::Histogram;

    use super::super::points::Covered;
    use super::*;

    #[test]
    fn what_is_left_are_the_new_calls_also_when_the_scale_falls() {
        let point = |durations: &[i64], end_ns| {
            let mut calls = Histogram::default();
            durations.iter().for_each(|&duration| calls.add(duration));
            Covered { start_ns: 0, end_ns }.histogram(Vec::new(), &calls)
        };
        let (before, mut now) = (point(&[0, 1000, 1100, 5000], 1), point(&[0, 1000, 1100, 5000, 1, 1 << 50], 2));
        let new = point(&[1, 1 << 50], 2);
        assert!(now.scale < before.scale);
        subtract_calls(&mut now, &before);
        assert_eq!((now.count, now.zero_count, now.start_time_unix_nano), (2, 0, 1));
        assert_eq!((now.scale, now.positive), (new.scale, new.positive));
    }
}
