//! The result of each setting, and its CSV.

use std::fmt::Write;

use super::trial::Sample;

const CSV_HEADER: &str = "RunType,Layers,LoadTime_ms,EvalTime_ms,TokensPerSec,PeakMem_MB";

/// One value of `--layers`, and its runs so far.
pub struct Setting {
    /// As `-ngl` takes it.
    pub name: String,
    /// A failure in any run ends the setting, and this names its cause.
    pub runs: Result<Vec<Sample>, String>,
}

/// What one setting came to.
pub struct Row {
    /// The value of `-ngl`, and the layers that it offloaded if that is not the same.
    pub label: String,
    pub outcome: Result<Sample, String>,
}

impl Setting {
    /// The run of median speed, with the median load time and the highest peak. The first run of all may find the
    /// file and the kernels in no cache, which a mean would hold against one setting.
    pub fn summarize(self) -> Option<Row> {
        let outcome = self.runs.map(|mut runs| {
            runs.sort_by(|a, b| a.load_ms.total_cmp(&b.load_ms));
            let middle = runs.len().checked_sub(1)? / 2;
            let (load_ms, peak_bytes) = (runs[middle].load_ms, runs.iter().map(|run| run.peak_bytes).max()?);
            runs.sort_by(|a, b| b.rate().total_cmp(&a.rate()));
            Some(Sample { load_ms, peak_bytes, ..runs.swap_remove(middle) })
        });
        let outcome = outcome.transpose()?;
        let label = match &outcome {
            Ok(sample) if sample.layers.to_string() != self.name => {
                format!("{} ({})", self.name, sample.layers)
            }
            _ => self.name,
        };
        Some(Row { label, outcome })
    }
}

/// The fastest row's place and result. Of equals, the first wins.
pub fn winner(rows: &[Row]) -> Option<(usize, &Sample)> {
    let measured = rows.iter().enumerate().filter_map(|(at, row)| Some((at, row.outcome.as_ref().ok()?)));
    measured.min_by(|(_, a), (_, b)| b.rate().total_cmp(&a.rate()))
}

pub fn csv(rows: &[Row]) -> String {
    let mut text = format!("{CSV_HEADER}\n");
    for row in rows {
        let _ = match &row.outcome {
            Ok(sample @ Sample { backend, layers, load_ms, eval_ms, .. }) => {
                let peak = sample.peak_mebibytes().map(|peak| format!("{peak:.1}")).unwrap_or_default();
                writeln!(text, "{backend},{layers},{load_ms:.2},{eval_ms:.2},{:.2},{peak}", sample.rate())
            }
            Err(_) => writeln!(text, "Failed,{},,,,", row.label),
        };
    }
    text
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn sample(layers: usize, load_ms: f64, eval_ms: f64, peak_mebibytes: u64) -> Sample {
        let backend = if layers == 0 { "CPU" } else { "Vulkan" }.to_owned();
        let peak_bytes = Some(peak_mebibytes << 20);
        Sample { backend, layers, cpu_moe: 0, total_layers: 9, load_ms, eval_ms, tokens: 100, peak_bytes }
    }

    /// 10 tokens per second, then 40, then a failure, and a setting that never ran.
    pub fn rows(failure: &str) -> Vec<Row> {
        let cold = sample(0, 900.0, 50_000.0, 70);
        let settings = [
            ("0", Ok(vec![cold, sample(0, 20.0, 8000.0, 72), sample(0, 30.0, 10_000.0, 71)])),
            ("auto", Ok(vec![sample(3, 45.5, 2500.0, 60)])),
            ("4", Err(failure.to_owned())),
            ("5", Ok(Vec::new())),
        ];
        let summarize = |(name, runs): (&str, _)| Setting { name: name.to_owned(), runs }.summarize();
        settings.into_iter().filter_map(summarize).collect()
    }

    #[test]
    fn a_row_has_median_times_and_the_highest_peak() {
        let rows = rows("out of memory");
        let expected = "RunType,Layers,LoadTime_ms,EvalTime_ms,TokensPerSec,PeakMem_MB\n\
                        CPU,0,30.00,10000.00,10.00,72.0\nVulkan,3,45.50,2500.00,40.00,60.0\nFailed,4,,,,\n";
        assert_eq!(csv(&rows), expected);
        assert_eq!(winner(&rows).map(|(at, sample)| (at, sample.layers)), Some((1, 3)));
        assert!(winner(&rows[2..]).is_none());
    }
}
