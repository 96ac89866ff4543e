//! The variable `device`, as Kubernetes gives it to a selector.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_api::Name;
use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use super::scalars::Scalar;
use crate::records::{Device, Property};

pub(super) const DEVICE: &str = "device";

/// The attributes or the capacities of a device, by domain. A domain that it lacks reads as an empty map.
#[derive(Clone, Debug)]
struct ByDomain(Arc<CelMap<'static>>);

pub(super) fn device_variable(driver: &str, device: &Device) -> Result<Box<dyn Val>, ExecutionError> {
    let fields: [(&str, Box<dyn Val>); 4] = [
        ("driver", Box::new(CelString::from(driver.to_owned()))),
        ("attributes", Box::new(ByDomain::of(driver, &device.attributes)?)),
        ("capacity", Box::new(ByDomain::of(driver, &device.capacity)?)),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.allows_multiple_allocations))),
    ];
    Ok(Box::new(map_of(fields)))
}

fn map_of<'a>(entries: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>) -> CelMap<'static> {
    let entries = entries.into_iter().map(|(key, value)| (CelMapKey::from(key.to_owned()), value));
    entries.collect::<HashMap<_, _>>().into()
}

impl ByDomain {
    fn of(driver: &str, properties: &[(Name, Property)]) -> Result<Self, ExecutionError> {
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for (name, property) in properties {
            let value: Box<dyn Val> = match property {
                Property::Int(number) => Box::new(CelInt::from(*number)),
                Property::Bool(is_set) => Box::new(CelBool::from(*is_set)),
                Property::Text(text) => Box::new(CelString::from(text.to_string())),
                Property::Version(text) => Box::new(Scalar::version(text)?),
                Property::Quantity(quantity) => Box::new(Scalar::Quantity(**quantity)),
                Property::Unreadable => continue,
            };
            let (domain, name) = name.split_once('/').unwrap_or((driver, name.as_str()));
            domains.entry(domain).or_default().push((name, value));
        }
        let domains = domains.into_iter().map(|(domain, values)| (domain, Box::new(map_of(values)) as Box<dyn Val>));
        Ok(Self(Arc::new(map_of(domains))))
    }
}

impl Val for ByDomain {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&*self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&*self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&*self.0)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        match other.downcast_ref::<Self>() {
            Some(other) => self.0.equals(&*other.0),
            None => self.0.equals(other),
        }
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for ByDomain {}

impl Indexer for ByDomain {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&*self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Indexer::get(&*self, domain).map(CowVal::into_owned)
    }
}
