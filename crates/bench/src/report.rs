//! The table of results: medians, and berth's ratios to the other subjects.

use crate::subject::Subject;

/// The named figures of one run, in the order in which they are shown.
pub(crate) type Sample = Vec<(&'static str, f64)>;

fn median(samples: &[Sample], name: &str) -> Option<f64> {
    let mut values: Vec<_> =
        samples.iter().flatten().filter(|(its, _)| *its == name).map(|(_, value)| *value).collect();
    values.sort_by(f64::total_cmp);
    Some(f64::midpoint(*values.get(values.len() / 2)?, values[(values.len() - 1) / 2]))
}

pub(crate) fn table(results: &[(Subject, Vec<Sample>)]) -> String {
    let (own, others): (Vec<_>, Vec<_>) = results.iter().partition(|(it, _)| matches!(it, Subject::Berth(_)));
    let Some((_, own)) = own.first() else { return String::new() };
    let names: Vec<_> = own.iter().take(1).flatten().map(|(name, _)| *name).collect();
    let row = |title: String, cell: &dyn Fn(&str) -> Option<String>| {
        let cells = names.iter().map(|name| format!("{:>1$}", cell(name).unwrap_or("-".into()), name.len().max(8) + 2));
        format!("{title:<32}{}\n", cells.collect::<String>())
    };
    let medians =
        results.iter().map(|(it, samples)| row(it.to_string(), &|name| Some(format!("{:.2}", median(samples, name)?))));
    let ratios = others.iter().map(|(it, samples)| {
        row(format!("berth / {it}"), &|name| {
            Some(format!("{:.3}", median(own, name)? / median(samples, name).filter(|it| *it > 0.0)?))
        })
    });
    [row(String::new(), &|name| Some(name.into()))].into_iter().chain(medians).chain(ratios).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_of_medians() {
        let own = [9.0, 3.0, 1.0].map(|seconds| vec![("seconds", seconds), ("MiB", 5.0)]).into();
        let floor = [1.0, 3.0].map(|seconds| vec![("seconds", seconds)]).into();
        let table = table(&[(Subject::PlainClient, floor), (Subject::Berth("berth-ttl"), own)]);
        let words: Vec<_> = table.split_whitespace().collect();
        assert_eq!(words.join(" "), "seconds MiB floor 2.00 - berth 3.00 5.00 berth / floor 1.500 -");
    }
}
