# The rclone plugin on every node. See docs/network-volumes.md.
#
# The image nodekit-rclone:local is built from ../Dockerfile.
# The provisioner is that of Kubernetes SIG Storage: put its registry before its name.
# The Secret nodekit-rclone must hold an rclone.conf that defines the remote `store`.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: nodekit-rclone
spec:
  attachRequired: false
  # kubelet repeats each publish, and that is when a dead mount is replaced.
  requiresRepublish: true
  # Every user can write to an rclone volume, and its files have no owners to change.
  fsGroupPolicy: None
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nodekit-rclone
provisioner: nodekit-rclone
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekit-rclone
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekit-rclone
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekit-rclone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodekit-rclone
subjects:
  - kind: ServiceAccount
    name: nodekit-rclone
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekit-rclone
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekit-rclone
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodekit-rclone
subjects:
  - kind: ServiceAccount
    name: nodekit-rclone
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodekit-rclone
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: nodekit-rclone}
  template:
    metadata:
      labels: {app: nodekit-rclone}
    spec:
      serviceAccountName: nodekit-rclone
      priorityClassName: system-node-critical
      # In the host's PID namespace, the plugin can replace a dead mount inside a workload.
      hostPID: true
      containers:
        - name: plugin
          image: nodekit-rclone:local
          args:
            - --endpoint=unix:///csi/csi.sock
            - --kubelet-endpoint=unix:///var/lib/kubelet/plugins/nodekit-rclone/csi.sock
            - --node-id=$(NODE_NAME)
            - --remote=store:volumes
            - --config=/config/rclone.conf
            - --cache-dir=/cache/volumes
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            privileged: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: config, mountPath: /config}
            - {name: cache, mountPath: /cache}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - name: staging
              mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi
              mountPropagation: Bidirectional
        - name: provisioner
          image: csi-provisioner:v5.2.0
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/nodekit-rclone, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: config
          secret: {secretName: nodekit-rclone, defaultMode: 0400}
        - name: cache
          hostPath: {path: /var/lib/nodekit-rclone, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods, type: Directory}
        - name: staging
          hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}
