//! `--profile`: the time of each op on the CPU, beside what the machine can do.

use std::time::Duration;

use serde_json::{Value, json};

use super::formats::markdown;
use crate::backends::{CpuLimits, OpTime};

pub struct Profile {
    pub ops: Vec<OpTime>,
    pub limits: CpuLimits,
}

impl Profile {
    /// `times` are those of the runs that were profiled.
    pub fn table(&self, times: &[Duration]) -> String {
        let (total, runs) = (times.iter().sum::<Duration>(), times.len() as f64);
        let row = |name: &str, time: Duration, op: Option<&OpTime>| {
            let giga =
                |count: u64| (count > 0).then(|| format!("{:.1}", count as f64 / time.as_secs_f64() / 1e9));
            let percent = |seconds: f64, of: Duration| format!("{:.1}%", 100.0 * seconds / of.as_secs_f64());
            let least = op.map(|op| self.least_seconds(op)).filter(|&seconds| seconds > 0.0);
            [
                ("op", 36, name.to_owned()),
                ("calls", 7, op.map(|op| format!("{:.0}", op.calls as f64 / runs)).unwrap_or_default()),
                ("ms", 9, format!("{:.2}", 1e3 * time.as_secs_f64() / runs)),
                ("share", 6, percent(time.as_secs_f64(), total)),
                ("GB/s", 6, op.and_then(|op| giga(op.bytes)).unwrap_or_default()),
                ("GOP/s", 7, op.and_then(|op| giga(op.operations)).unwrap_or_default()),
                ("of limit", 8, least.map(|seconds| percent(seconds, time)).unwrap_or_default()),
            ]
        };
        let rest =
            row("outside the CPU's ops", total.saturating_sub(self.ops.iter().map(|op| op.time).sum()), None);
        let rows = self.ops.iter().map(|op| row(&op.name, op.time, Some(op))).chain([rest]);
        let [read, float, integer] = self.rates().map(|rate| rate / 1e9);
        format!(
            "{}\nThe limits: {read:.1} GB/s from memory, {float:.0} GOP/s in f32, {integer:.0} GOP/s in int8. All ops: {:.1}% of them.\n",
            String::from_iter(rows.enumerate().map(|(index, cells)| markdown(&cells, index == 0))),
            100.0 * self.share_of_limit(times),
        )
    }

    pub fn fields(&self, times: &[Duration]) -> impl Iterator<Item = (&'static str, Value)> {
        let ops = self.ops.iter().map(|OpTime { name, calls, time, bytes, operations, .. }| {
            json!({"name": name, "calls": calls, "ns": time.as_nanos() as u64, "bytes": bytes, "operations": operations})
        });
        let limits = ["limit_read_bytes", "limit_float_ops", "limit_integer_ops"]
            .into_iter()
            .zip(self.rates().map(Value::from));
        limits.chain([("share_of_limit", json!(self.share_of_limit(times))), ("ops", ops.collect())])
    }

    fn rates(&self) -> [f64; 3] {
        [self.limits.read_bytes, self.limits.float_operations, self.limits.integer_operations]
    }

    /// How long `op` would take at whichever limit binds it.
    fn least_seconds(&self, op: &OpTime) -> f64 {
        let [read, float, integer] = self.rates();
        (op.bytes as f64 / read).max(op.operations as f64 / if op.is_integer { integer } else { float })
    }

    fn share_of_limit(&self, times: &[Duration]) -> f64 {
        self.ops.iter().map(|op| self.least_seconds(op)).sum::<f64>()
            / times.iter().sum::<Duration>().as_secs_f64()
    }
}
