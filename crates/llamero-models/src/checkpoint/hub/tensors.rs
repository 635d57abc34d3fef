//! A folder's tensors under GGUF's names, and the changes that make them what GGUF stores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use llamero_gguf::{TensorInfo, printable};
use llamero_quant::DType;

use super::family::{Family, Renamed};
use super::weights;
use crate::checkpoint::Error;
use crate::checkpoint::derived::{Derived, MXFP4_VALUES};
use crate::checkpoint::stored::{Source, StoredTensor};

/// Why a tensor cannot be changed, as the end of a sentence about it.
pub(super) enum Misfit {
    Shape(String),
    Unreadable(Error),
}

impl From<Error> for Misfit {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

pub(super) struct Tensors {
    folder: PathBuf,
    by_name: IndexMap<String, StoredTensor>,
}

impl Tensors {
    pub fn read(family: &Family, folder: &Path, files: &[PathBuf], mmap: bool) -> Result<Self, Error> {
        let mut tensors = Self { folder: folder.to_owned(), by_name: IndexMap::new() };
        let mut stacks = BTreeMap::<String, BTreeMap<usize, StoredTensor>>::new();
        for file in files {
            for (info, data) in weights::read_table(file, mmap)? {
                let (shown, mut tensor) =
                    (printable(&info.name), StoredTensor::new(info, Source::File(data)));
                let Some(renamed) = family.rename(&tensor.info.name) else {
                    return Err(Error::unsupported(
                        file,
                        format!("a {} model has no tensor {shown}", family.architecture),
                    ));
                };
                let replaced = match renamed {
                    Renamed::Unused => None,
                    _ if tensor.source.size() == 0 => {
                        return Err(Error::invalid(file, format!("tensor {shown} is empty")));
                    }
                    Renamed::Expert(name, expert) => stacks.entry(name).or_default().insert(expert, tensor),
                    Renamed::Whole(name) => {
                        tensor.info.name.clone_from(&name);
                        tensors.by_name.insert(name, tensor)
                    }
                };
                if replaced.is_some() {
                    return Err(Error::invalid(file, format!("tensor {shown} is stored twice")));
                }
            }
        }
        for (name, experts) in stacks {
            let stack =
                StoredTensor::stack(&name, experts).map_err(|misfit| tensors.explain(&name, misfit))?;
            tensors.by_name.insert(name, stack);
        }
        Ok(tensors)
    }

    /// All of them. Vectors and biases are presented as `f32`.
    pub fn finish(self) -> Result<impl Iterator<Item = StoredTensor>, Error> {
        let mut tensors = Vec::from_iter(self.by_name.into_values());
        for TensorInfo { name, dtype, shape } in tensors.iter_mut().map(|tensor| &mut tensor.info) {
            if !dtype.is_float() && !dtype.is_quantized() {
                return Err(Error::unsupported(
                    &self.folder,
                    format!("tensor {name} holds {dtype}, not floats"),
                ));
            }
            if shape.len() < 2 || name.ends_with(".bias") || *dtype == DType::F64 {
                *dtype = DType::F32;
            }
        }
        Ok(tensors.into_iter())
    }

    pub fn add_vector(&mut self, name: &str, values: &[f32]) -> Result<(), Error> {
        let vector = StoredTensor::of_values(TensorInfo::new(name, DType::F32, [values.len()]), values)?;
        self.by_name.insert(name.to_owned(), vector);
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.by_name.shift_remove(name);
    }

    /// Changes each tensor whose name has one of the `endings`.
    pub fn change(
        &mut self,
        endings: &[&str],
        change: impl Fn(&StoredTensor) -> Result<StoredTensor, Misfit>,
    ) -> Result<(), Error> {
        for name in self.names(endings) {
            self.by_name[&name] =
                change(&self.by_name[&name]).map_err(|misfit| self.explain(&name, misfit))?;
        }
        Ok(())
    }

    /// Replaces each `ffn_gate_up_exps` by its two parts. `part` makes the first or the second.
    pub fn split_gate_and_up(
        &mut self,
        part: impl Fn(&StoredTensor, usize) -> Result<StoredTensor, Misfit>,
    ) -> Result<(), Error> {
        for name in self.names(&["gate_up_exps.weight", "gate_up_exps.bias"]) {
            for (index, role) in ["gate", "up"].into_iter().enumerate() {
                let mut tensor =
                    part(&self.by_name[&name], index).map_err(|misfit| self.explain(&name, misfit))?;
                tensor.info.name = name.replace("gate_up", role);
                self.by_name.insert(tensor.info.name.clone(), tensor);
            }
            self.remove(&name);
        }
        Ok(())
    }

    /// Makes a `NAME.weight` in MXFP4 of each pair of `NAME.codes` and `NAME.exponents`.
    pub fn join_mxfp4(&mut self) -> Result<(), Error> {
        for name in self.names(&[".codes"]) {
            let [exponents, weight] = [".exponents", ".weight"].map(|suffix| name.replace(".codes", suffix));
            let pair = self.by_name.shift_remove(&name).zip(self.by_name.shift_remove(&exponents));
            let Some((codes, scales)) = pair.filter(|(codes, scales)| {
                let has_bytes = [codes, scales].iter().all(|tensor| tensor.source_dtype == DType::I8);
                has_bytes
                    && scales.info.shape.len() == 3
                    && codes.info.shape == [&[MXFP4_VALUES / 2], &scales.info.shape[..]].concat()
            }) else {
                return Err(self.explain(&name, Misfit::Shape("has no scales that fit it".into())));
            };
            let mut info = TensorInfo::new(&weight, DType::MXFP4, scales.info.shape);
            info.shape[0] *= MXFP4_VALUES;
            let blocks = Derived::Mxfp4 { scales: scales.source, codes: codes.source };
            self.by_name.insert(weight, StoredTensor::new(info, Source::Derived(blocks.into())));
        }
        Ok(())
    }

    fn names(&self, endings: &[&str]) -> Vec<String> {
        self.by_name
            .keys()
            .filter(|name| endings.iter().any(|ending| name.ends_with(ending)))
            .cloned()
            .collect()
    }

    fn explain(&self, name: &str, misfit: Misfit) -> Error {
        match misfit {
            Misfit::Shape(problem) => Error::invalid(&self.folder, format!("tensor {name} {problem}")),
            Misfit::Unreadable(error) => error,
        }
    }
}
