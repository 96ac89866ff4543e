//! CEL selectors, which pick devices by their attributes.
//!
//! The crate `cel` parses and evaluates them. Tenants write them, so each is limited in length, in depth and in work,
//! and a panic of the library only fails the selector.

mod device_variable;
mod functions;
mod instrumentation;
mod meter;
mod scalars;

use std::sync::{Arc, LazyLock};

use berth_core::truncated;
use cel::common::ast::IdedExpr;
use cel::common::types::CelBool;
use cel::{Context, DeclarationError, Env, ExecutionError, Value, extensions};
use regex::bytes::Regex;

use self::device_variable::{DEVICE, device_variable};
use self::instrumentation::Instrumenter;
pub(crate) use self::meter::Cost;
use self::meter::{METER, Meter, NODE_COST};
use crate::records::{Device, Property};

/// The most bytes of a selector that the API server stores.
const MOST_BYTES: usize = 10 * 1024;
/// The deepest nesting that the parser follows.
const MOST_NESTING: u16 = 32;
/// The stack on which selectors are parsed and evaluated. The parser recurses along a whole chain of operators before it
/// can refuse it. Only the part that is used takes memory.
const STACK_BYTES: usize = 64 << 20;
const PATTERN_COMPILING_COST: Cost = 20_000;
/// The most that a selector may cost on one device.
const MOST_COST: u16 = 20_000;

static ENVIRONMENT: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    extensions::bindings(&mut environment)?;
    extensions::sets(&mut environment)?;
    extensions::strings(&mut environment)?;
    extensions::two_var_comprehensions(&mut environment)?;
    functions::declare(&mut environment)?;
    meter::declare(&mut environment)?;
    Ok(Arc::new(environment))
});

/// A compiled selector. It is compiled and evaluated only within [`isolated`].
pub(crate) struct Selector {
    text: Arc<str>,
    environment: Arc<Env>,
    expression: IdedExpr,
    patterns: Arc<[Regex]>,
    /// What it costs on a device, apart from what its meter counts.
    fixed_cost: Cost,
}

/// What a selector says of one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    pub is_match: bool,
    pub cost: u16,
}

/// Checks that berth can evaluate a selector. The error is in words that can follow "the selector".
pub fn check_selector(text: &Arc<str>) -> Result<(), String> {
    isolated(|| Selector::compile(text).map(drop)).map_err(|why| format!("cannot be checked, as {why}"))?
}

/// Runs work with selectors on a deep stack of its own, and waits for it. The error says why it has no result.
pub(crate) fn isolated<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("no thread for selectors can be started: {error}"))?;
        thread.join().map_err(|_| "the library that evaluates selectors has failed".into())
    })
}

impl Selector {
    /// The error is in words that can follow "the selector".
    pub(crate) fn compile(text: &Arc<str>) -> Result<Self, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("is longer than {MOST_BYTES} bytes"));
        }
        let environment = ENVIRONMENT.clone().map_err(|error| format!("cannot be evaluated: {error}"))?;
        let parser = environment.parser().max_recursion_depth(MOST_NESTING).error_recovery_limit(1);
        let mut expression = parser.parse(text).map_err(|errors| {
            format!("cannot be parsed: {}", truncated(errors.errors.first().map_or("", |error| &error.msg), 200))
        })?;
        let mut instrumenter = Instrumenter::new(&environment);
        let fixed_cost = instrumenter.instrument(&mut expression, 0)?;
        let patterns = instrumenter.patterns.into();
        Ok(Self { text: text.clone(), environment, expression, patterns, fixed_cost })
    }

    pub(crate) fn cost_to_compile(&self) -> Cost {
        self.text.len() as Cost * 5 * NODE_COST + self.patterns.len() as Cost * PATTERN_COMPILING_COST
    }

    /// Tries it on a device of a driver. The error says why it has no answer.
    pub(crate) fn evaluate(&self, driver: &str, device: &Device) -> Result<Verdict, String> {
        // A selector that may name such a value would be told that the device lacks it.
        let is_named = |name: &str| self.text.contains(name.rsplit('/').next().unwrap_or(name));
        let mut properties = device.attributes.iter().chain(&device.capacity);
        if let Some((name, _)) = properties.find(|(name, value)| *value == Property::Unreadable && is_named(name)) {
            return Err(format!("berth cannot read the value of {name}"));
        }
        let meter = Meter::new(self.fixed_cost, MOST_COST.into(), self.patterns.clone());
        let evaluate = || -> Result<_, ExecutionError> {
            let mut context = Context::with_env(self.environment.clone());
            context.add_variable_as_val(DEVICE, device_variable(driver, device)?);
            context.add_variable_as_val(METER, Box::new(meter.clone()));
            meter.spend(0)?;
            let result = Value::resolve_val(&self.expression, &context)?;
            Ok(result.downcast_ref::<CelBool>().map(|is_match| *is_match.inner()))
        };
        let result = evaluate();
        let cost =
            u16::try_from(meter.spent()).ok().filter(|cost| *cost <= MOST_COST).ok_or("it takes too much work")?;
        match result {
            Ok(Some(is_match)) => Ok(Verdict { is_match, cost }),
            Ok(None) => Err("its result is neither true nor false".into()),
            Err(error) => Err(truncated(&error.to_string(), 200).into()),
        }
    }
}
