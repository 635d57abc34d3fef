//! The conformance suite and the benchmark, on one device.

use std::sync::Arc;

use llamero::system::{DeviceClass, DeviceFacts};
use llamero::tensor::backend::conformance;
use llamero::tensor::{self, Backend, BackendOptions, ErrorKind};
use serde_json::{Value, json};

use super::line;
use super::speed::{self, Speed, Workload};

#[derive(Default)]
pub struct Check {
    passed: usize,
    /// Cases with an op that the device leaves to the CPU.
    unsupported: usize,
    pub failures: Vec<String>,
    speed: Option<Speed>,
}

impl Check {
    pub fn of_device(device: &DeviceFacts) -> Self {
        let workload = match device.class {
            DeviceClass::Cpu => Workload::CPU,
            DeviceClass::Software => Workload::SMALL,
            _ => Workload::GPU,
        };
        // Otherwise a wrong kernel would be replaced, and pass.
        match tensor::open(&device.name, &BackendOptions::new().trust_kernels(true)) {
            Ok(backend) => Self::of_backend(&backend, workload),
            Err(error) => Self { failures: vec![format!("opening the device: {error}")], ..Self::default() },
        }
    }

    fn of_backend(backend: &Arc<dyn Backend>, workload: Workload) -> Self {
        let conformance::Report { passed, unsupported, failed, .. } = conformance::run(backend.clone());
        let mut check = Self { passed, unsupported: unsupported.len(), failures: failed, speed: None };
        if check.failures.is_empty() {
            match speed::measure(backend, workload) {
                Ok(speed) => check.speed = Some(speed),
                // A card that other programs have filled is not faulty.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    tracing::warn!("the speed of {} is not measured: {error}", backend.device().name);
                }
                Err(error) => check.failures.push(format!("measuring speed: {error}")),
            }
        }
        check
    }

    pub fn text(&self) -> String {
        let (mut text, Self { passed, unsupported, failures, .. }) = (String::new(), self);
        let counts = format!("{passed} passed, {unsupported} left to the CPU, {} failed", failures.len());
        line(&mut text, "conformance", counts);
        failures.iter().for_each(|failure| line(&mut text, "FAILED", failure));
        if let Some(Speed { generation, prompt, upload, download }) = self.speed {
            line(&mut text, "matmul, one token", format_args!("{:.2} GB/s", generation / 1e9));
            line(&mut text, "matmul, many tokens", format_args!("{:.2} GOP/s", prompt / 1e9));
            line(&mut text, "upload", format_args!("{:.2} GB/s", upload / 1e9));
            line(&mut text, "download", format_args!("{:.2} GB/s", download / 1e9));
        }
        text
    }

    pub fn object(&self) -> Value {
        let speed = self.speed.as_ref().map(|speed| {
            json!({
                "matvec_bytes_per_second": speed.generation,
                "matmul_ops_per_second": speed.prompt,
                "upload_bytes_per_second": speed.upload,
                "download_bytes_per_second": speed.download,
            })
        });
        json!({ "passed": self.passed, "unsupported": self.unsupported, "failures": self.failures, "speed": speed })
    }
}

#[cfg(test)]
mod tests {
    use llamero::tensor::backend::Op;
    use llamero::tensor::mock::{Call, Mock};

    use super::*;

    #[test]
    fn a_fault_fails_the_check_and_a_missing_op_does_not() {
        let mock = Mock::new();
        // Matmuls are most of the suite's time.
        mock.refuse(|node| matches!(node.op, Op::MatMul | Op::Softmax { .. }));
        mock.fail(Call::Download, 3);
        let check = Check::of_backend(&(mock as _), Workload::SMALL);
        assert!(check.passed > 0 && check.unsupported > 0 && check.speed.is_none());
        assert_eq!(
            (check.failures.len(), check.text().matches("FAILED").count()),
            (1, 1),
            "{}",
            check.text()
        );
    }
}
