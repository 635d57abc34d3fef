//! The values of `--pooling`.

use llamero::Pooling;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PoolingName {
    None,
    Mean,
    Cls,
    Last,
}

impl From<PoolingName> for Pooling {
    fn from(name: PoolingName) -> Self {
        match name {
            PoolingName::None => Self::None,
            PoolingName::Mean => Self::Mean,
            PoolingName::Cls => Self::First,
            PoolingName::Last => Self::Last,
        }
    }
}
