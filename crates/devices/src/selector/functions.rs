//! Kubernetes' CEL functions for quantities and semantic versions.

use std::cmp::Ordering;

use berth_core::quantity::{Notation, Quantity};
use cel::common::functions::Function;
use cel::common::types::{BOOL_TYPE, CelBool, CelDouble, CelInt, CelString, DYN_TYPE, STRING_TYPE, Type};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use semver::Version;

use super::scalars::{QUANTITY_TYPE, Scalar, VERSION_TYPE};

/// The arguments of a call. The receiver of a method is the first.
type Arguments<'a, 'b, 'v> = &'a [CowVal<'b, 'v>];

pub(super) fn declare(environment: &mut Env) -> Result<(), DeclarationError> {
    let global: [(&str, Vec<Type>, Function); 7] = [
        ("quantity", vec![STRING_TYPE], |it| value(Scalar::quantity(text(&it)?)?)),
        ("isQuantity", vec![STRING_TYPE], |it| value(CelBool::from(Scalar::quantity(text(&it)?).is_ok()))),
        ("sign", vec![QUANTITY_TYPE.to_owned()], |it| value(sign(&it)?)),
        ("semver", vec![STRING_TYPE], |it| value(parse_version(&it)?)),
        ("semver", vec![STRING_TYPE, BOOL_TYPE], |it| value(parse_version(&it)?)),
        ("isSemver", vec![STRING_TYPE], |it| value(CelBool::from(parse_version(&it).is_ok()))),
        ("isSemver", vec![STRING_TYPE, BOOL_TYPE], |it| value(CelBool::from(parse_version(&it).is_ok()))),
    ];
    for (name, parameters, function) in global {
        environment.add_overload(name, &format!("{name}/{}", parameters.len()), parameters, function)?;
    }

    // Each method has its receivers, and the number of its other arguments.
    let (quantities, versions) = (&[&QUANTITY_TYPE][..], &[&VERSION_TYPE][..]);
    let both = &[&QUANTITY_TYPE, &VERSION_TYPE][..];
    let methods: [(&str, &[&Type], usize, Function); 12] = [
        ("compareTo", both, 1, |it| value(CelInt::from(compare(&it)? as i64))),
        ("isGreaterThan", both, 1, |it| value(CelBool::from(compare(&it)?.is_gt()))),
        ("isLessThan", both, 1, |it| value(CelBool::from(compare(&it)?.is_lt()))),
        ("add", quantities, 1, |it| value(sum(&it, 1)?)),
        ("sub", quantities, 1, |it| value(sum(&it, -1)?)),
        ("sign", quantities, 0, |it| value(sign(&it)?)),
        ("isInteger", quantities, 0, |it| value(CelBool::from(integer(&it).is_ok()))),
        ("asInteger", quantities, 0, |it| value(CelInt::from(integer(&it)?))),
        ("asApproximateFloat", quantities, 0, |it| value(CelDouble::from(quantity(&it, 0)?.to_float()))),
        ("major", versions, 0, |it| value(part(&it, |version| version.major)?)),
        ("minor", versions, 0, |it| value(part(&it, |version| version.minor)?)),
        ("patch", versions, 0, |it| value(part(&it, |version| version.patch)?)),
    ];
    for (name, receivers, count, function) in methods {
        for &receiver in receivers {
            let parameters: Vec<_> = (0..count).map(|_| DYN_TYPE).collect();
            let id = format!("{}.{name}", receiver.name());
            environment.add_member_overload(name, &id, receiver.to_owned(), parameters, function)?;
        }
    }
    Ok(())
}

fn value<'b, 'v>(value: impl Val + 'v) -> Result<CowVal<'b, 'v>, ExecutionError> {
    Ok(CowVal::owned(value))
}

fn mismatch(wanted: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: "another type".into(), want: wanted.into() }
}

fn text<'a>(arguments: Arguments<'a, '_, '_>) -> Result<&'a str, ExecutionError> {
    let text = arguments.first().and_then(|it| it.downcast_ref::<CelString>());
    text.map(CelString::inner).ok_or_else(|| mismatch("string"))
}

fn scalar<'a>(arguments: Arguments<'a, '_, '_>, index: usize) -> Option<&'a Scalar> {
    arguments.get(index)?.downcast_ref::<Scalar>()
}

/// An argument that is a quantity or a whole number.
fn quantity(arguments: Arguments, index: usize) -> Result<Quantity, ExecutionError> {
    if let Some(Scalar::Quantity(quantity)) = scalar(arguments, index) {
        return Ok(*quantity);
    }
    let units = arguments.get(index).and_then(|it| it.downcast_ref::<CelInt>()).ok_or_else(|| mismatch("quantity"))?;
    Ok(Quantity::from_units(*units.inner(), Notation::Decimal))
}

fn parse_version(arguments: Arguments) -> Result<Scalar, ExecutionError> {
    let is_loose = arguments.get(1).and_then(|it| it.downcast_ref::<CelBool>()).is_some_and(|it| *it.inner());
    if is_loose { Scalar::loose_version(text(arguments)?) } else { Scalar::version(text(arguments)?) }
}

fn compare(arguments: Arguments) -> Result<Ordering, ExecutionError> {
    let order = scalar(arguments, 0).zip(scalar(arguments, 1)).and_then(|(own, other)| own.compare(other));
    order.ok_or_else(|| mismatch("the type of the receiver"))
}

fn sign(arguments: Arguments) -> Result<CelInt, ExecutionError> {
    Ok(quantity(arguments, 0)?.units().signum().into())
}

/// The receiver, plus `factor` times the argument.
fn sum(arguments: Arguments, factor: i64) -> Result<Scalar, ExecutionError> {
    let more = quantity(arguments, 1)?.times(Quantity::from_units(factor, Notation::Decimal));
    Ok(Scalar::Quantity(quantity(arguments, 0)?.saturating_add(more)))
}

fn integer(arguments: Arguments) -> Result<i64, ExecutionError> {
    let quantity = quantity(arguments, 0)?;
    let is_exact = Quantity::from_units(quantity.units(), Notation::Decimal) == quantity;
    is_exact.then(|| quantity.units()).ok_or_else(|| ExecutionError::function_error("asInteger", "it is no integer"))
}

fn part(arguments: Arguments, part: fn(&Version) -> u64) -> Result<CelInt, ExecutionError> {
    let Some(Scalar::Version(version)) = scalar(arguments, 0) else { return Err(mismatch("version")) };
    Ok(i64::try_from(part(version)).map_err(|_| mismatch("a smaller version"))?.into())
}
