//! Rewrites an expression so that it counts its own work, and refuses what berth cannot evaluate.
//!
//! An expression can do more work than its size suggests in three ways: it can loop, read a variable that holds a large
//! value, or call a function whose work grows with the product of its arguments. Each gets a call to the meter.

use cel::Env;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue};
use regex::bytes::{Regex, RegexBuilder};

use super::meter::{Cost, MATCH, METER, NODE_COST, REPEAT, WEIGH, WEIGH_SQUARED, size};

/// The deepest expression, once its macros are expanded. The library evaluates it by recursion.
const MOST_DEPTH: usize = 40;
const MOST_PATTERNS: usize = 16;
/// The most memory that a pattern may take, and as much again for its cache.
const MOST_PATTERN_BYTES: usize = 64 << 10;
/// What a read of `device` costs, which may copy some of its attributes.
const DEVICE_COST: Cost = 5 * NODE_COST;
/// The functions whose work, or whose result, grows with the product of their arguments' sizes. The number divides that
/// product, and is large for those that only compare.
const MULTIPLYING: [(&str, Cost); 8] = [
    ("indexOf", 256),
    ("join", 32),
    ("lastIndexOf", 256),
    ("replace", 32),
    ("sets.contains", 256),
    ("sets.equivalent", 256),
    ("sets.intersects", 256),
    ("split", 32),
];
/// The function of the library that is refused, since a short format can ask for a long result.
const FORMAT: &str = "format";

/// The state of one rewrite.
pub(super) struct Instrumenter<'a> {
    environment: &'a Env,
    /// The variables that loops and `cel.bind` have declared around the present node.
    variables: Vec<String>,
    /// The patterns of the calls of `matches`, compiled once.
    pub patterns: Vec<Regex>,
}

impl<'a> Instrumenter<'a> {
    pub(super) fn new(environment: &'a Env) -> Self {
        Self { environment, variables: Vec::new(), patterns: Vec::new() }
    }

    /// Rewrites a node. Returns what it costs apart from what the meter will count. The error is in words that can
    /// follow "the selector".
    pub(super) fn instrument(&mut self, node: &mut IdedExpr, depth: usize) -> Result<Cost, String> {
        if depth > MOST_DEPTH {
            return Err("is nested too deeply".into());
        }
        let (depth, mut meter_function) = (depth + 1, None);
        let below = match &mut node.expr {
            Expr::Literal(literal) => return Ok(size(literal.to_val().as_ref())),
            // The variable in which a loop gathers its result holds only what has been counted.
            Expr::Ident(name) if name.starts_with('@') => 0,
            Expr::Ident(name) if self.variables.contains(name) => {
                meter_function = Some(WEIGH);
                NODE_COST
            }
            Expr::Ident(_) => DEVICE_COST,
            Expr::Select(select) => self.instrument(&mut select.operand, depth)? + select.field.len() as Cost,
            Expr::List(list) => self.instrument_all(&mut list.elements, depth)?,
            Expr::Map(map) => {
                let parts = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                });
                self.instrument_all(parts, depth)?
            }
            Expr::Comprehension(comprehension) => self.instrument_loop(comprehension, depth)?,
            Expr::Call(call) => {
                let (cost, multiplies) = self.instrument_call(call, depth)?;
                meter_function = multiplies.then_some(WEIGH);
                cost
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("builds a message, which berth cannot do".into()),
        };
        if let Some(function) = meter_function {
            wrap(node, function, 0);
        }
        Ok(NODE_COST + below)
    }

    fn instrument_all<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n mut IdedExpr>,
        depth: usize,
    ) -> Result<Cost, String> {
        nodes.into_iter().map(|node| self.instrument(node, depth)).sum()
    }

    fn instrument_loop(&mut self, comprehension: &mut ComprehensionExpr, depth: usize) -> Result<Cost, String> {
        let ComprehensionExpr { iter_range, iter_var, iter_var2, accu_var, accu_init, loop_cond, loop_step, result } =
            comprehension;
        let outside = self.instrument_all([&mut *iter_range, accu_init], depth)?;
        let outer_variables = self.variables.len();
        self.variables.extend([&*iter_var, &*accu_var].into_iter().chain(&*iter_var2).cloned());
        wrap(iter_range, REPEAT, self.instrument_all([loop_cond, loop_step], depth)?);
        let of_result = self.instrument(result, depth)?;
        self.variables.truncate(outer_variables);
        Ok(outside + of_result)
    }

    /// Returns the cost, and whether the function is one of [`MULTIPLYING`].
    fn instrument_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(Cost, bool), String> {
        if call.func_name == "matches" {
            self.compile_pattern(call)?;
        }
        // A call such as `sets.contains(a, b)` is parsed as if `sets` were a value.
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) {
            let qualified = format!("{}.{}", namespace.trim_start_matches('.'), call.func_name);
            if self.environment.function(&qualified).is_some() {
                (call.func_name, call.target) = (qualified, None);
            }
        }
        let name = call.func_name.trim_start_matches('.');
        let is_operator = name.contains('@') || !name.contains(char::is_alphanumeric);
        if name == FORMAT || !(is_operator || self.environment.function(name).is_some()) {
            return Err(format!("calls {name}, which berth does not have"));
        }
        let divisor = MULTIPLYING.iter().find(|(multiplying, _)| *multiplying == name).map(|(_, divisor)| *divisor);
        let mut cost = 0;
        for argument in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            cost += self.instrument(argument, depth)?;
            if let Some(divisor) = divisor {
                wrap(argument, WEIGH_SQUARED, divisor);
            }
        }
        Ok((cost, divisor.is_some()))
    }

    /// Turns a call of `matches` into one that uses a compiled pattern.
    fn compile_pattern(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let arguments = call.target.take().map(|target| *target).into_iter().chain(std::mem::take(&mut call.args));
        let Ok([text, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), .. }]) =
            <[IdedExpr; 2]>::try_from(arguments.collect::<Vec<_>>())
        else {
            return Err("calls matches with a pattern that is not a literal string".into());
        };
        if self.patterns.len() >= MOST_PATTERNS {
            return Err(format!("has more than {MOST_PATTERNS} patterns"));
        }
        // Without Unicode, classes such as `\w` mean what they do in Go.
        let mut builder = RegexBuilder::new(pattern.inner());
        let compiled = builder.unicode(false).size_limit(MOST_PATTERN_BYTES).dfa_size_limit(MOST_PATTERN_BYTES).build();
        let compiled = compiled.map_err(|_| "has a pattern that is invalid, too large, or needs Unicode")?;
        *call = meter_call(MATCH, text, self.patterns.len() as Cost);
        self.patterns.push(compiled);
        Ok(())
    }
}

fn meter_call(function: &str, value: IdedExpr, number: Cost) -> CallExpr {
    let [meter, number] = [Expr::Ident(METER.into()), Expr::Literal(LiteralValue::UInt(number.into()))]
        .map(|expr| IdedExpr { id: value.id, expr });
    CallExpr { func_name: function.into(), target: None, args: vec![meter, value, number] }
}

/// Makes the value of a node pass through a function of the meter.
fn wrap(node: &mut IdedExpr, function: &str, number: Cost) {
    let value = std::mem::take(node);
    *node = IdedExpr { id: value.id, expr: Expr::Call(meter_call(function, value, number)) };
}
