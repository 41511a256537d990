//! A controller, with what it has been found to implement.

use std::collections::BTreeSet;
use std::sync::Arc;

use csinode::{AccessMode, Capability, Result};

use crate::controller::is_implemented;
use crate::proto::invalid;
use crate::{Controller, ControllerCapability};

pub(super) struct Driver<C> {
    pub(super) controller: Arc<C>,
    pub(super) advertised: BTreeSet<ControllerCapability>,
    pub(super) has_validate_volume: bool,
}

/// Stands for an argument in a call that is never made.
fn any<T>() -> T {
    unreachable!("only the type of the call is needed")
}

impl<C: Controller> Driver<C> {
    pub(super) fn new(controller: C) -> Result<Self> {
        use ControllerCapability::*;
        // A method's name, and whether it is implemented. Each `_` is one of its arguments.
        macro_rules! has {
            ($method:ident($($argument:tt),*)) => {
                (stringify!($method), is_implemented(|| C::$method(any(), $(any::<$argument>()),*)))
            };
        }
        let groups: [(_, &[_]); 10] = [
            (
                PublishUnpublishVolume,
                &[has!(publish_volume(_, _)), has!(unpublish_volume(_, _, _))],
            ),
            (ListVolumes, &[has!(list_volumes(_))]),
            (GetCapacity, &[has!(available_capacity(_, _, _))]),
            (
                CreateDeleteSnapshot,
                &[
                    has!(create_snapshot(_, _)),
                    has!(delete_snapshot(_, _)),
                    has!(restore_snapshot(_, _, _)),
                ],
            ),
            (ListSnapshots, &[has!(list_snapshots(_))]),
            (CloneVolume, &[has!(clone_volume(_, _, _))]),
            (ExpandVolume, &[has!(expand_volume(_, _, _))]),
            (GetVolume, &[has!(get_volume(_, _))]),
            (ModifyVolume, &[has!(modify_volume(_, _, _))]),
            (GetSnapshot, &[has!(get_snapshot(_, _))]),
        ];
        let mut advertised = BTreeSet::from([CreateDeleteVolume]);
        for (capability, methods) in groups {
            let find = |wanted| methods.iter().find(|(_, is_there)| *is_there == wanted);
            let Some((present, _)) = find(true) else { continue };
            if let Some((absent, _)) = find(false) {
                return Err(invalid(format!(
                    "the controller implements {present}, so it must implement {absent} too"
                )));
            }
            advertised.insert(capability);
        }
        if C::PUBLISHES_READ_ONLY && advertised.contains(&PublishUnpublishVolume) {
            advertised.insert(PublishReadonly);
        }
        let accepts = |mode| {
            let both = [Capability::mount(mode), Capability::block(mode)];
            both.iter().any(|capability| controller.check_capability(capability).is_ok())
        };
        if accepts(AccessMode::SingleNodeSingleWriter) && accepts(AccessMode::SingleNodeMultiWriter)
        {
            advertised.insert(SingleNodeMultiWriter);
        }
        let (_, has_validate_volume) = has!(validate_volume(_, _, _));
        Ok(Self { controller: Arc::new(controller), advertised, has_validate_volume })
    }

    pub(super) fn can(&self, capability: ControllerCapability) -> bool {
        self.advertised.contains(&capability)
    }

    /// Fails with `InvalidInput` unless the controller accepts all of these.
    pub(super) fn require_supported(&self, capabilities: &[Capability]) -> Result<()> {
        let checked = capabilities.iter().try_for_each(|it| self.controller.check_capability(it));
        checked.map_err(|error| invalid(error.to_string()))
    }
}

impl<C> Clone for Driver<C> {
    fn clone(&self) -> Self {
        Self { controller: self.controller.clone(), advertised: self.advertised.clone(), ..*self }
    }
}
