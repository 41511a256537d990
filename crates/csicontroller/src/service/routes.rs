//! The service's settings, and which rule serves which call.

use std::convert::Infallible;
use std::fmt;
use std::task::{self, Poll};
use std::time::Duration;

use csinode::Result;
use csinode::grpc::shared::{ControllerRoute, Expansion, Workers, constant, method};
use csinode::grpc::{Call, ResponseFuture, unary, unimplemented};
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;

use super::driver::Driver;
use super::subject::Subject;
use crate::ControllerCapability::{self, *};
use crate::proto::*;
use crate::{Context, Controller};

/// A [`Controller`] as a tonic service, for [`Server::controller`](csinode::grpc::Server::controller).
///
/// Calls on one volume, snapshot or name run one at a time, in order of arrival, and so do the calls
/// of a node service in the same server. A call that is cancelled while it waits never runs. A call
/// that has started runs to its end, and a server that is stopping waits for it.
///
/// ```
/// use csicontroller::csinode::grpc::{Identity, Server};
/// use csicontroller::csinode::Result;
/// use csicontroller::{Controller, ControllerCapability, ControllerService};
///
/// fn server(controller: impl Controller, can_clone: bool) -> Result<Server> {
///     let mut service = ControllerService::new(controller)?.observer(|call| eprintln!("{call}"));
///     if !can_clone {
///         service = service.without(ControllerCapability::CloneVolume);
///     }
///     Ok(Server::new(Identity::new("array.example.com", "1.0.0")?).controller(service))
/// }
/// ```
pub struct ControllerService<C> {
    driver: Driver<C>,
    workers: Workers,
}

impl<C: Controller> ControllerService<C> {
    /// Serves `controller`, and advertises the methods that it implements.
    ///
    /// # Errors
    ///
    /// Fails if it implements only some of the methods that CSI advertises together. Those are
    /// `publish_volume` and `unpublish_volume`; and `create_snapshot`, `delete_snapshot` and
    /// `restore_snapshot`.
    pub fn new(controller: C) -> Result<Self> {
        Ok(Self { driver: Driver::new(controller)?, workers: Workers::default() })
    }

    /// Neither advertises nor serves a capability that the controller implements, as when a flag or
    /// the model of the storage rules it out.
    #[must_use]
    pub fn without(mut self, capability: ControllerCapability) -> Self {
        self.driver.advertised.remove(&capability);
        if capability == PublishUnpublishVolume {
            self.driver.advertised.remove(&PublishReadonly);
        }
        self
    }

    /// Sets how long a call may wait for its turn, and then how long it may run. The default is ten
    /// minutes, and the maximum is a year. A call that exceeds either is `ABORTED`. One that has
    /// started still runs, and keeps its turn.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.workers.set_time_limit(limit);
        self
    }

    /// Sets a function that is called at the end of each call that reaches the controller or is
    /// invalid, even if the client cancelled the call after it started. It must not block.
    #[must_use]
    pub fn observer(mut self, observer: impl Fn(&Call<'_>) + Send + Sync + 'static) -> Self {
        self.workers.set_observer(observer);
        self
    }

    /// Serves a call by `rule`, in the turn of its `subject`.
    fn serve<In, Out, Work>(
        &self,
        name: &'static str,
        request: http::Request<Body>,
        subject: fn(&In) -> Subject,
        rule: fn(Driver<C>, In, Context) -> Work,
    ) -> ResponseFuture
    where
        In: prost::Message + Default + 'static,
        Out: prost::Message + 'static,
        Work: Future<Output = Result<Out>> + Send + 'static,
    {
        let (driver, job) = (self.driver.clone(), self.workers.job(name, &request));
        unary(request, move |request: tonic::Request<In>| {
            let message = request.into_inner();
            let subject = subject(&message);
            job.run(subject.keys.clone(), move |deadline| async move {
                let context = Context { secrets: subject.secrets.clone().into(), deadline };
                rule(driver, message, context).await.map_err(|error| subject.hide_secrets(error))
            })
        })
    }
}

impl<C: Controller> Service<http::Request<Body>> for ControllerService<C> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        // Each row has the call, the capability that it needs, its rule and its subject.
        macro_rules! route {
            ($($name:literal $(if $needs:ident)? => $rule:ident, $subject:expr;)*) => {
                match method(&request) {
                    $($name $(if self.driver.can($needs))? => {
                        self.serve($name, request, $subject, Driver::$rule)
                    })*
                    "ControllerGetCapabilities" => {
                        let numbers = self.driver.advertised.iter().map(|it| *it as i32);
                        let capabilities = numbers.map(Into::into).collect();
                        constant(request, ControllerGetCapabilitiesResponse { capabilities })
                    }
                    _ => unimplemented(),
                }
            };
        }
        route! {
            "CreateVolume" if CreateDeleteVolume => create_volume, Subject::of_new_volume;
            "DeleteVolume" if CreateDeleteVolume => delete_volume, Subject::of_volume;
            "ControllerGetVolume" if GetVolume => get_volume, Subject::of_volume;
            "ListVolumes" if ListVolumes => list_volumes, |_| Subject::default();
            "GetCapacity" if GetCapacity => get_capacity, |it: &GetCapacityRequest| {
                Subject::default().capabilities(&it.volume_capabilities)
            };
            "ValidateVolumeCapabilities" => validate, |it: &ValidateVolumeCapabilitiesRequest| {
                Subject::new(&it.secrets).volume(&it.volume_id).capabilities(&it.volume_capabilities)
            };
            "ControllerPublishVolume" if PublishUnpublishVolume => publish_volume,
            |it: &ControllerPublishVolumeRequest| {
                let capabilities = it.volume_capability.as_slice();
                Subject::new(&it.secrets).volume(&it.volume_id).capabilities(capabilities)
            };
            "ControllerUnpublishVolume" if PublishUnpublishVolume => unpublish_volume,
            |it: &ControllerUnpublishVolumeRequest| Subject::new(&it.secrets).volume(&it.volume_id);
            "ControllerExpandVolume" if ExpandVolume => expand_volume,
            |it: &ControllerExpandVolumeRequest| {
                let capabilities = it.volume_capability.as_slice();
                Subject::new(&it.secrets).volume(&it.volume_id).capabilities(capabilities)
            };
            "ControllerModifyVolume" if ModifyVolume => modify_volume,
            |it: &ControllerModifyVolumeRequest| Subject::new(&it.secrets).volume(&it.volume_id);
            "CreateSnapshot" if CreateDeleteSnapshot => create_snapshot,
            |it: &CreateSnapshotRequest| {
                Subject::new(&it.secrets).volume(&it.source_volume_id).snapshot(&it.name)
            };
            "DeleteSnapshot" if CreateDeleteSnapshot => delete_snapshot, Subject::of_snapshot;
            "GetSnapshot" if GetSnapshot => get_snapshot, Subject::of_snapshot;
            "ListSnapshots" if ListSnapshots => list_snapshots,
            |it: &ListSnapshotsRequest| Subject::new(&it.secrets);
        }
    }
}

impl<C: Controller> ControllerRoute for ControllerService<C> {
    fn expansion(&self) -> Expansion {
        match (self.driver.can(ExpandVolume), C::EXPANDS_ONLINE) {
            (false, _) => Expansion::Never,
            (true, false) => Expansion::Offline,
            (true, true) => Expansion::Online,
        }
    }
}

impl<C> NamedService for ControllerService<C> {
    const NAME: &'static str = "csi.v1.Controller";
}

impl<C> Clone for ControllerService<C> {
    fn clone(&self) -> Self {
        Self { driver: self.driver.clone(), workers: self.workers.clone() }
    }
}

impl<C> fmt::Debug for ControllerService<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ControllerService");
        fields.field("advertised", &self.driver.advertised).finish_non_exhaustive()
    }
}
