# The plugin on every node, each with a provisioner for its own volumes. See docs/deploy.md.
#
# The image nodekit-csi:local is built from ../Dockerfile.
# The two sidecars are those of Kubernetes SIG Storage: put their registry before their names.
# If kubelet's root is not /var/lib/kubelet, change that everywhere: requests contain the host's paths.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: nodekit-csi
spec:
  attachRequired: false
  # By default kubelet applies fsGroup only to a volume that names an fsType.
  fsGroupPolicy: File
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nodekit-image
provisioner: nodekit-csi
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  kind: image
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekit-csi
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekit-csi
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekit-csi
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodekit-csi
subjects:
  - kind: ServiceAccount
    name: nodekit-csi
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekit-csi
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekit-csi
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodekit-csi
subjects:
  - kind: ServiceAccount
    name: nodekit-csi
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodekit-csi
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: nodekit-csi}
  template:
    metadata:
      labels: {app: nodekit-csi}
    spec:
      serviceAccountName: nodekit-csi
      priorityClassName: system-node-critical
      # In the host's PID namespace, the plugin can check that kubelet will see each volume.
      hostPID: true
      containers:
        - name: plugin
          image: nodekit-csi:local
          args:
            - --endpoint=unix:///csi/csi.sock
            - --kubelet-endpoint=unix:///var/lib/kubelet/plugins/nodekit-csi/csi.sock
            - --data-dir=/data
            - --node-id=$(NODE_NAME)
            - --refuse-unknown-reach
            - --expand-on-node
          env: &node-name
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            privileged: true
          # The default is in /dev, where the runtime would leave a file on the host.
          terminationMessagePath: /tmp/termination-log
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: data, mountPath: /data}
            - {name: dev, mountPath: /dev}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - name: staging
              mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi
              mountPropagation: Bidirectional
        - name: provisioner
          image: csi-provisioner:v5.2.0
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --immediate-topology=false
          env: *node-name
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: resizer
          image: csi-resizer:v1.13.1
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/nodekit-csi, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods, type: Directory}
        - name: staging
          hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}
        - name: data
          hostPath: {path: /var/lib/nodekit-csi, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
