//! Several back ends on one device, each with a thread. On a GPU, one lane's small kernels and
//! graph building then hide behind another's large products.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::llama::graph::Backend;
use crate::{Error, Result};

pub(super) struct Lanes {
    backends: Vec<Mutex<Backend>>,
    pub threads: ThreadPool,
}

pub(super) fn pool(threads: usize) -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20);
    builder.thread_name(|_| "ltbd-network".into()).build().map_err(|cause| Error::Training(cause.to_string()))
}

impl Lanes {
    pub fn new(backends: Vec<Backend>) -> Result<Self> {
        Ok(Self { threads: pool(backends.len())?, backends: backends.into_iter().map(Mutex::new).collect() })
    }

    pub fn count(&self) -> usize {
        self.backends.len()
    }

    /// Works on the items side by side, and keeps their order. `work` may use the lanes itself.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
        self.threads.install(|| items.par_iter().with_max_len(1).map(&work).collect())
    }

    /// Runs `work` on a lane's thread, with that lane's back end.
    pub fn with_backend<R: Send>(&self, work: impl FnOnce(&mut Backend) -> R + Send) -> R {
        self.threads.install(|| {
            let lane = self.threads.current_thread_index().expect("this runs in the pool");
            work(&mut self.backends[lane].lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}
