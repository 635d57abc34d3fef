//! Reading a routine's arguments. Each error names the argument.

use llamero::tensor::backend::try_vec;
use savvy::{ListSexp, NotAvailableValue, NullSexp, RawSexp, Sexp, TypedSexp};

use super::pointer::{self, Pointee};
use super::{Handle, Object};
use crate::Result;

/// Doubles count exactly up to here.
pub const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// The arguments of one call, by name.
pub struct Args(ListSexp);

/// One argument.
pub struct Arg {
    name: String,
    value: Sexp,
}

impl Args {
    pub fn new(list: ListSexp) -> Self {
        Self(list)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some()
    }

    /// An argument that the function does not have is `NULL`.
    pub fn get(&self, name: &str) -> Arg {
        Arg::new(name, self.0.get(name).unwrap_or_else(|| NullSexp.into()))
    }

    /// The argument, unless it is `NULL`.
    pub fn given(&self, name: &str) -> Option<Arg> {
        Some(self.get(name)).filter(|arg| !arg.value.is_null())
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.get(name).size()
    }

    pub fn float(&self, name: &str) -> Result<f32> {
        self.get(name).float()
    }

    pub fn handle<T: Object>(&self, name: &str) -> Result<Handle<T>> {
        self.get(name).handle()
    }

    /// Those of the sizes `{prefix}0` to `{prefix}3` that the function has.
    pub fn numbered(&self, prefix: &str) -> Result<Vec<usize>> {
        let names = (0..4).map(|number| format!("{prefix}{number}"));
        names.filter(|name| self.has(name)).map(|name| self.size(&name)).collect()
    }

    /// The sizes `{prefix}0` to `{prefix}3`.
    pub fn four(&self, prefix: &str) -> Result<[usize; 4]> {
        let size = |number: usize| self.size(&format!("{prefix}{number}"));
        Ok([size(0)?, size(1)?, size(2)?, size(3)?])
    }
}

impl Arg {
    pub fn new(name: impl Into<String>, value: Sexp) -> Self {
        Self { name: name.into(), value }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_text(&self) -> bool {
        self.value.is_string()
    }

    pub fn is_double(&self) -> bool {
        self.value.is_real()
    }

    pub fn raw(&self) -> Option<RawSexp> {
        self.value.is_raw().then_some(RawSexp(self.value.0))
    }

    /// Each number of a double, integer or logical vector, as `convert` makes it.
    pub fn numbers<T: Clone + Default>(&self, convert: impl Fn(f64) -> T) -> Result<Vec<T>> {
        let whole = |integer: &i32| (!integer.is_na()).then_some(f64::from(*integer));
        let converted = match self.typed() {
            TypedSexp::Real(reals) => {
                fill(reals.as_slice(), |real| (!real.is_nan() || !real.is_na()).then(|| convert(*real)))
            }
            TypedSexp::Integer(integers) => fill(integers.as_slice(), |n| whole(n).map(&convert)),
            TypedSexp::Logical(flags) => fill(flags.as_slice_raw(), |n| whole(n).map(&convert)),
            _ => return self.refuse("numeric"),
        };
        converted?.ok_or_else(|| format!("`{}` must not be or hold NA", self.name).into())
    }

    /// One number, which may be infinite or NaN.
    pub fn scalar(&self) -> Result<f64> {
        match self.numbers(|number| number)?[..] {
            [number] => Ok(number),
            ref numbers => bail!("`{}` must be one number, not {}", self.name, numbers.len()),
        }
    }

    pub fn number(&self) -> Result<f64> {
        let number = self.scalar()?;
        ensure!(!number.is_nan(), "`{}` must not be NaN", self.name);
        Ok(number)
    }

    pub fn float(&self) -> Result<f32> {
        Ok(self.number()? as f32)
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.number()? != 0.0)
    }

    /// A fraction is dropped, as it is in R's own sizes and indices.
    pub fn size(&self) -> Result<usize> {
        self.as_size(self.number()?)
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.numbers(|number| number)?.into_iter().map(|number| self.as_size(number)).collect()
    }

    /// The choice that goes with the argument's code.
    pub fn choice<T: Copy>(&self, choices: &[(usize, T)]) -> Result<T> {
        let code = self.size()?;
        let found = choices.iter().find(|(known, _)| *known == code).map(|(_, choice)| *choice);
        let codes = || Vec::from_iter(choices.iter().map(|(known, _)| known));
        found.ok_or_else(|| format!("`{}` must be one of {:?}, not {code}", self.name, codes()).into())
    }

    /// The R layer has made them UTF-8.
    pub fn texts(&self) -> Result<Vec<String>> {
        let TypedSexp::String(texts) = self.typed() else { return self.refuse("character") };
        ensure!(!texts.iter().any(|text| text.is_na()), "`{}` must not be or hold NA", self.name);
        Ok(texts.iter().map(str::to_owned).collect())
    }

    pub fn text(&self) -> Result<String> {
        match <[String; 1]>::try_from(self.texts()?) {
            Ok([text]) => Ok(text),
            Err(texts) => bail!("`{}` must be one string, not {}", self.name, texts.len()),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let TypedSexp::List(list) = self.typed() else { return self.refuse("a list") };
        let item = |(value, number)| Self::new(format!("{}[[{number}]]", self.name), value);
        Ok(list.values_iter().zip(1usize..).map(item).collect())
    }

    /// A handle to an object that has not been freed.
    pub fn handle<T: Object>(&self) -> Result<Handle<T>> {
        let Some(handle) = self.maybe_freed::<T>()? else {
            bail!("`{}` is a handle from another R process; handles cannot be saved or forked", self.name);
        };
        handle.get().map_err(|gone| format!("`{}` cannot be used: {gone}", self.name))?;
        Ok(handle)
    }

    /// Takes the object out of a handle, unless that has happened before.
    pub fn free<T: Object>(&self) -> Result<Option<T>> {
        Ok(self.maybe_freed::<T>()?.and_then(|handle| handle.free("has been freed")))
    }

    /// `None` for a handle from another process.
    pub fn maybe_freed<T: Object>(&self) -> Result<Option<Handle<T>>> {
        match pointer::look_up(&self.value) {
            Pointee::Live(any) => match any.downcast() {
                None => bail!("`{}` must be a {}, not a {}", self.name, T::KIND, any.kind),
                handle => Ok(handle),
            },
            Pointee::Stale => Ok(None),
            Pointee::Foreign => self.refuse(&format!("a {} made by llamero", T::KIND)),
        }
    }

    fn as_size(&self, number: f64) -> Result<usize> {
        ensure!(
            (0.0..=LARGEST_EXACT).contains(&number),
            "`{}` must be from 0 to 2^53, not {number}",
            self.name
        );
        Ok(number as usize)
    }

    fn typed(&self) -> TypedSexp {
        Sexp(self.value.0).into_typed()
    }

    fn refuse<T>(&self, wanted: &str) -> Result<T> {
        bail!("`{}` must be {wanted}, not {}", self.name, self.value.get_human_readable_type_name())
    }
}

/// `None` if any item converts to it.
fn fill<S, T: Clone + Default>(items: &[S], convert: impl Fn(&S) -> Option<T>) -> Result<Option<Vec<T>>> {
    let mut converted = try_vec(items.len())?;
    let whole =
        converted.iter_mut().zip(items).try_for_each(|(to, from)| convert(from).map(|item| *to = item));
    Ok(whole.map(|()| converted))
}
