use crate::string_enum::string_enum;

string_enum! {
    /// The container orchestrator (the CO of the CSI spec) that calls a plugin's node service.
    ///
    /// ```
    /// use csipath::Orchestrator;
    ///
    /// assert_eq!("kubernetes".parse::<Orchestrator>()?, Orchestrator::Kubelet);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[doc(alias = "CO")]
    #[non_exhaustive]
    pub enum Orchestrator as "an orchestrator" {
        /// A Nomad client.
        Nomad = "nomad",
        /// Kubernetes' node agent.
        Kubelet = "kubelet" | "kubernetes",
        /// A Docker engine in swarm mode.
        Swarm = "swarm",
    }
}
