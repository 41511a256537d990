//! What a plugin and its services advertise.

/// Each variant is written with its number and its name in the specification.
macro_rules! capabilities {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal $spec:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {$(
            #[doc = concat!("`", $spec, "`.")]
            $variant = $number,
        )*}

        impl $name {
            pub(crate) fn from_number(number: i32) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|it| *it as i32 == number)
            }
        }
    };
}

capabilities! {
    /// Something that a controller service can do. `ControllerService` has an example.
    ControllerCapability {
        CreateDeleteVolume = 1 "CREATE_DELETE_VOLUME",
        PublishUnpublishVolume = 2 "PUBLISH_UNPUBLISH_VOLUME",
        ListVolumes = 3 "LIST_VOLUMES",
        GetCapacity = 4 "GET_CAPACITY",
        CreateDeleteSnapshot = 5 "CREATE_DELETE_SNAPSHOT",
        ListSnapshots = 6 "LIST_SNAPSHOTS",
        CloneVolume = 7 "CLONE_VOLUME",
        PublishReadonly = 8 "PUBLISH_READONLY",
        ExpandVolume = 9 "EXPAND_VOLUME",
        ListVolumesPublishedNodes = 10 "LIST_VOLUMES_PUBLISHED_NODES",
        VolumeCondition = 11 "VOLUME_CONDITION",
        GetVolume = 12 "GET_VOLUME",
        SingleNodeMultiWriter = 13 "SINGLE_NODE_MULTI_WRITER",
        ModifyVolume = 14 "MODIFY_VOLUME",
        GetSnapshot = 15 "GET_SNAPSHOT",
    }
}

capabilities! {
    /// Something that a node service can do.
    ///
    /// ```
    /// use csicontroller::{Client, NodeCapability};
    ///
    /// async fn stages(client: &Client) -> bool {
    ///     client.node_capabilities().await.unwrap().contains(&NodeCapability::StageUnstageVolume)
    /// }
    /// ```
    NodeCapability {
        StageUnstageVolume = 1 "STAGE_UNSTAGE_VOLUME",
        GetVolumeStats = 2 "GET_VOLUME_STATS",
        ExpandVolume = 3 "EXPAND_VOLUME",
        VolumeCondition = 4 "VOLUME_CONDITION",
        SingleNodeMultiWriter = 5 "SINGLE_NODE_MULTI_WRITER",
        VolumeMountGroup = 6 "VOLUME_MOUNT_GROUP",
    }
}

/// Something that a plugin as a whole can do.
///
/// ```
/// use csicontroller::{Client, PluginCapability};
///
/// async fn has_controller(client: &Client) -> bool {
///     client.plugin_capabilities().await.unwrap().contains(&PluginCapability::ControllerService)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PluginCapability {
    /// `CONTROLLER_SERVICE`.
    ControllerService,
    /// `VOLUME_ACCESSIBILITY_CONSTRAINTS`.
    VolumeAccessibilityConstraints,
    /// `ONLINE` volume expansion.
    OnlineExpansion,
    /// `OFFLINE` volume expansion.
    OfflineExpansion,
}
