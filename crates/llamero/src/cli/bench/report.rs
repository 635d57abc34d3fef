//! Prints results as they come, in one of llama-bench's formats.

use std::path::Path;

use llamero::{DType, Model};
use serde_json::{Value, json};

use super::formats::{Format, csv, markdown, plain};
use super::measure::{Measurement, Phase, Test};
use crate::cli::console;
use crate::cli::failure::Result;
use crate::cli::units::mebibytes;

/// The result of one test.
pub struct Row<'a> {
    pub name: &'a str,
    pub model: &'a Model,
    pub mmap: bool,
    pub test: &'a Test,
    pub measurement: Measurement,
}

pub struct Report {
    format: Format,
    started: bool,
    /// The GPU's work for each row that used one. It is a table of its own, since the first row may have none.
    gpu_table: String,
    profiles: String,
}

impl Report {
    pub fn new(format: Format) -> Self {
        Self { format, started: false, gpu_table: String::new(), profiles: String::new() }
    }

    pub fn add(&mut self, row: &Row<'_>) -> Result<()> {
        let first = !std::mem::replace(&mut self.started, true);
        if self.format == Format::Md && row.gpus().is_some() {
            self.gpu_table += &markdown(&row.gpu_cells(), self.gpu_table.is_empty());
        }
        if let Some(profile) = &row.measurement.profile {
            self.profiles += &format!(
                "\n{}, {}:\n\n{}",
                plain(&row.short_name()),
                row.label(),
                profile.table(&row.measurement.times)
            );
        }
        let object = || Value::from_iter(row.fields());
        match self.format {
            Format::Md => console::print(markdown(&row.cells(), first)),
            Format::Csv => console::print(csv(&row.fields(), first)),
            Format::Json => {
                console::print_json(format_args!("{}\n  {}", if first { '[' } else { ',' }, object()))
            }
            Format::Jsonl => console::print_json(format_args!("{}\n", object())),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self.format {
            Format::Json if self.started => console::print("\n]\n"),
            Format::Md if self.gpu_table.is_empty() => console::print(self.profiles),
            Format::Md => console::print(format_args!("\n{}{}", self.gpu_table, self.profiles)),
            _ => Ok(()),
        }
    }
}

impl Row<'_> {
    /// Tokens per second of each repetition, over all sequences.
    fn rates(&self) -> Vec<f64> {
        let tokens = (self.test.tokens * self.test.sequences) as f64;
        self.measurement.times.iter().map(|time| tokens / time.as_secs_f64()).collect()
    }

    /// Dispatches, barriers and waits for each token, over all sequences.
    fn gpu_work(&self) -> [f64; 3] {
        let tokens = self.test.tokens * self.test.sequences * self.measurement.times.len();
        self.measurement.gpu_work.map(|count| count as f64 / tokens as f64)
    }

    /// The names of the GPUs in use, if any is.
    fn gpus(&self) -> Option<String> {
        let names = Vec::from_iter(self.model.placement().devices.iter().map(|device| device.name.as_str()));
        (!names.is_empty()).then(|| names.join("/"))
    }

    fn fields(&self) -> Vec<(&'static str, Value)> {
        let Self { name, model, mmap, test, measurement } = self;
        let tokens = |phase| if test.phase == phase { test.tokens } else { 0 };
        let nanoseconds = Vec::from_iter(measurement.times.iter().map(|time| time.as_nanos() as u64));
        let (avg_ns, stddev_ns) = spread(&Vec::from_iter(nanoseconds.iter().map(|&ns| ns as f64)));
        let (avg_ts, stddev_ts) = spread(&self.rates());
        let [dispatches, barriers, waits] = self.gpu_work();
        let mut fields = vec![
            ("version", json!(env!("CARGO_PKG_VERSION"))),
            ("cpu_info", json!(llamero::system::cpu_name())),
            ("cpu_kernels", json!(measurement.kernels)),
            ("backends", json!(self.gpus().unwrap_or_else(|| "CPU".to_owned()))),
            ("model_filename", json!(name)),
            ("model_type", json!(model.architecture())),
            ("model_size", json!(model.size_bytes())),
            ("model_n_params", json!(model.parameters())),
            ("n_batch", json!(test.batch_size)),
            ("n_ubatch", json!(test.ubatch_size)),
            ("n_threads", json!(measurement.threads)),
            ("type_k", json!(test.key_type.name())),
            ("type_v", json!(test.value_type.name())),
            ("n_gpu_layers", json!(model.placement().gpu_layers)),
            ("use_mmap", json!(mmap)),
            ("n_parallel", json!(test.sequences)),
            ("n_prompt", json!(tokens(Phase::Prompt))),
            ("n_gen", json!(tokens(Phase::Generation))),
            ("n_depth", json!(test.depth)),
            ("avg_ns", json!(avg_ns as u64)),
            ("stddev_ns", json!(stddev_ns as u64)),
            ("avg_ts", json!(avg_ts)),
            ("stddev_ts", json!(stddev_ts)),
            ("dispatches_per_token", json!(dispatches)),
            ("barriers_per_token", json!(barriers)),
            ("waits_per_token", json!(waits)),
            ("samples_ns", json!(nanoseconds)),
            ("samples_ts", json!(self.rates())),
        ];
        fields.extend(measurement.profile.iter().flat_map(|profile| profile.fields(&measurement.times)));
        fields
    }

    fn gpu_cells(&self) -> Vec<(&'static str, usize, String)> {
        let mut cells = self.cells();
        cells.retain(|(heading, ..)| ["model", "ngl", "n_ubatch", "test"].contains(heading));
        let counts = ["dispatches/token", "barriers/token", "waits/token"].into_iter().zip(self.gpu_work());
        cells.extend(counts.map(|(heading, count)| (heading, heading.len(), format!("{count:.3}"))));
        cells
    }

    fn short_name(&self) -> String {
        Path::new(self.name).file_name().map_or(self.name.into(), |name| name.to_string_lossy().into())
    }

    fn label(&self) -> String {
        let test = self.test;
        let mut label = format!("{}{}", if test.phase == Phase::Prompt { "pp" } else { "tg" }, test.tokens);
        if test.sequences > 1 {
            label += &format!(" x{}", test.sequences);
        }
        if test.depth > 0 {
            label += &format!(" @ d{}", test.depth);
        }
        if (test.key_type, test.value_type) != (DType::F16, DType::F16) {
            label += &format!(" {}/{}", test.key_type, test.value_type);
        }
        label
    }

    /// The heading, width and text of each column of the table.
    fn cells(&self) -> Vec<(&'static str, usize, String)> {
        let Self { model, test, measurement, .. } = self;
        let (rate, deviation) = spread(&self.rates());
        vec![
            ("model", 28, self.short_name()),
            ("size", 11, format!("{:.2} MiB", mebibytes(model.size_bytes()))),
            ("backend", 12, self.gpus().unwrap_or_else(|| format!("CPU {}", measurement.kernels))),
            ("ngl", 3, model.placement().gpu_layers.to_string()),
            ("threads", 7, measurement.threads.to_string()),
            ("n_ubatch", 8, test.ubatch_size.min(test.batch_size).to_string()),
            ("test", 17, self.label()),
            ("t/s", 17, format!("{rate:.2} ± {deviation:.2}")),
        ]
    }
}

/// The mean and the sample standard deviation.
fn spread(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spread_is_that_of_a_sample() {
        assert_eq!(spread(&[1.0, 3.0, 5.0]), (3.0, 2.0));
        assert_eq!(spread(&[7.0]), (7.0, 0.0));
    }
}
