//! Repeats one timed step, and prints its percentiles.

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};

pub(super) fn measure(title: &str, elements: usize, mut once: impl FnMut() -> Result<Duration>) -> Result<()> {
    let (mut criterion, mut all) =
        (Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1)), Vec::new());
    let mut group = criterion.benchmark_group("engine");
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(elements as u64));
    group.bench_function(title, |bencher| {
        bencher.iter_custom(|count| {
            let before = all.len();
            all.extend((0..count).map(|_| once()));
            all[before..].iter().flatten().sum::<Duration>().max(Duration::from_nanos(1))
        });
    });
    let mut all = all.into_iter().collect::<Result<Vec<_>>>()?;
    all.sort();
    println!(
        "{title}: of {}, the median is {:.2?} and the 99th percentile {:.2?}\n",
        all.len(),
        all[all.len() / 2],
        all[all.len() * 99 / 100]
    );
    Ok(())
}
