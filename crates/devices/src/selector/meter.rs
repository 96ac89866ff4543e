//! The count of the work that a selector does on one device, and the functions through which it is counted.
//!
//! Their names start with `@`, so only [`instrumentation`](super::instrumentation) can put them in an expression.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelBytes, CelList, CelMap, CelOptional, CelString, CelUInt, DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::bytes::Regex;

/// An amount of work. One unit is about that of copying a byte.
pub(crate) type Cost = u64;

/// What one node of an expression, or one element of a value, costs.
pub(super) const NODE_COST: Cost = 10;

/// The variable that holds the meter. It is the first argument of each function here, and a number is the last.
pub(super) const METER: &str = "@meter";
/// Returns its value, and counts the value's size.
pub(super) const WEIGH: &str = "@weigh";
/// Returns its value, and counts the square of the value's size, divided by the number.
pub(super) const WEIGH_SQUARED: &str = "@weighSquared";
/// Returns its list or map, and counts the number once for each element.
pub(super) const REPEAT: &str = "@repeat";
/// Whether its string matches the pattern of that number.
pub(super) const MATCH: &str = "@match";

/// The work of one evaluation, and the selector's compiled patterns. Clones share the count.
#[derive(Clone, Debug)]
pub(super) struct Meter {
    spent: Arc<AtomicU64>,
    limit: Cost,
    patterns: Arc<[Regex]>,
}

impl Meter {
    pub(super) fn new(spent: Cost, limit: Cost, patterns: Arc<[Regex]>) -> Self {
        Self { spent: Arc::new(spent.into()), limit, patterns }
    }

    pub(super) fn spent(&self) -> Cost {
        self.spent.load(Ordering::Relaxed)
    }

    /// Counts work. Past the limit it fails with the one error that `||` and `&&` do not absorb.
    pub(super) fn spend(&self, cost: Cost) -> Result<(), ExecutionError> {
        let spent = self.spent().saturating_add(cost);
        self.spent.store(spent, Ordering::Relaxed);
        if spent > self.limit { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }
}

impl Val for Meter {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Meter {}

pub(super) fn declare(environment: &mut Env) -> Result<(), DeclarationError> {
    let functions: [(&str, Function); 4] = [
        (WEIGH, |arguments| count(arguments, |value, _| size(value))),
        (WEIGH_SQUARED, |arguments| count(arguments, |value, divisor| size(value).saturating_pow(2) / divisor.max(1))),
        (REPEAT, |arguments| count(arguments, |value, each| length(value).saturating_mul(each))),
        (MATCH, is_match),
    ];
    for (name, function) in functions {
        environment.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE, DYN_TYPE], function)?;
    }
    Ok(())
}

/// What it costs to copy or compare a value.
pub(super) fn size(value: &dyn Val) -> Cost {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() as Cost
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() as Cost
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|element| size(element.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| size(key.inner()) + size(value.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::option).map_or(0, size)
    };
    NODE_COST + content
}

fn length(value: &dyn Val) -> Cost {
    value.as_sizer().map_or(0, |sizer| sizer.size().inner().unsigned_abs())
}

/// The meter and the number among the arguments of one of the functions.
fn meter_and_number<'a>(arguments: &'a [CowVal<'_, '_>]) -> Result<(&'a Meter, Cost), ExecutionError> {
    let [meter, _, number] = arguments else { return Err(ExecutionError::MissingArgumentOrTarget) };
    let number = number.downcast_ref::<CelUInt>().map(|number| *number.inner());
    meter.downcast_ref::<Meter>().zip(number).ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn count<'b, 'v>(
    mut arguments: Vec<CowVal<'b, 'v>>,
    cost: fn(&dyn Val, Cost) -> Cost,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let (meter, number) = meter_and_number(&arguments)?;
    meter.spend(cost(arguments[1].as_ref(), number))?;
    Ok(arguments.swap_remove(1))
}

fn is_match<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let (meter, number) = meter_and_number(&arguments)?;
    let pattern = usize::try_from(number).ok().and_then(|index| meter.patterns.get(index));
    let text = arguments[1].downcast_ref::<CelString>().filter(|text| text.inner().is_ascii());
    let not_text = || ExecutionError::function_error("matches", "it needs a string of ASCII characters");
    let (pattern, text) = pattern.zip(text).ok_or_else(not_text)?;
    meter.spend(size(text).saturating_mul(NODE_COST))?;
    Ok(CowVal::owned(CelBool::from(pattern.is_match(text.inner().as_bytes()))))
}
