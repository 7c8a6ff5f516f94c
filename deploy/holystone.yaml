# Written by deploy/render.sh from the chart, for disks under /mnt/holystone. Set the image to your build, then:
#   kubectl apply -f deploy/chart/crds -f deploy/holystone.yaml
# The CRDs are apart so that deleting this file's objects keeps what is known of each disk.
apiVersion: v1
kind: Namespace
metadata:
  name: holystone
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: holystone/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "holystone-agent"
  namespace: "holystone"
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
---
# Source: holystone/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "holystone-controller"
  namespace: "holystone"
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
---
# Source: holystone/templates/agent-config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: holystone-config
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
data:
  storageClassMap: |
    holystone-disks:
      hostDir: /mnt/holystone
      mountDir: /mnt/holystone
---
# Source: holystone/templates/storage-classes.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "holystone-disks"
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
provisioner: "kubernetes.io/no-provisioner"
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-agent
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - holystone.dev
    resources:
    - localdisks
    - localpools
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - holystone.dev
    resources:
    - erasurerecords
    verbs:
    - get
    - list
    - create
    - delete
  - apiGroups:
    - holystone.dev
    resources:
    - recordchains
    verbs:
    - get
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - localdisks.holystone.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-reclaim
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumes/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - holystone.dev
    resources:
    - erasurerecords
    verbs:
    - get
    - list
    - create
    - delete
  - apiGroups:
    - holystone.dev
    resources:
    - recordchains
    verbs:
    - get
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - localdisks.holystone.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - create
  - apiGroups:
    - storage.k8s.io
    resourceNames:
    - pause.holystone.dev
    resources:
    - storageclasses
    verbs:
    - patch
    - delete
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-recovery
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - watch
    - delete
  - apiGroups:
    - ""
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - get
    - list
    - watch
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - holystone.dev
    resources:
    - localdisks
    verbs:
    - get
    - list
    - watch
    - patch
    - delete
  - apiGroups:
    - holystone.dev
    resources:
    - erasurerecords
    verbs:
    - get
    - create
  - apiGroups:
    - holystone.dev
    resources:
    - recordchains
    verbs:
    - get
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - localdisks.holystone.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-growth
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - localdisks.holystone.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-unstick
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
    - delete
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - storage.k8s.io
    resourceNames:
    - pause.holystone.dev
    resources:
    - storageclasses
    verbs:
    - get
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - localdisks.holystone.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holystone-agent
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holystone-agent
subjects:
  - kind: ServiceAccount
    name: "holystone-agent"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holystone-reclaim
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holystone-reclaim
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holystone-recovery
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holystone-recovery
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holystone-growth
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holystone-growth
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holystone-unstick
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holystone-unstick
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holystone-agent
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
rules:
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - get
    - list
    - watch
    - delete
  - apiGroups:
    - ""
    resources:
    - pods
    - events
    verbs:
    - list
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holystone-lease
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
rules:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - holystone-controller
    resources:
    - leases
    verbs:
    - get
    - patch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holystone-reclaim
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
rules:
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - create
    - delete
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - list
    - watch
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holystone-agent
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holystone-agent
subjects:
  - kind: ServiceAccount
    name: "holystone-agent"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holystone-lease
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holystone-lease
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holystone-reclaim
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holystone-reclaim
subjects:
  - kind: ServiceAccount
    name: "holystone-controller"
    namespace: "holystone"
---
# Source: holystone/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holystone-agent
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "holystone"
      app.kubernetes.io/instance: "holystone"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: holystone
        app.kubernetes.io/name: holystone
    spec:
      serviceAccountName: "holystone-agent"
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: agent
          image: "holystone:0.1.0"
          command: [holystone, agent]
          args:
            - "--kubelet-dir=/var/lib/kubelet"
            - --node-proc=/node/proc
            - "--installation=holystone:holystone-agent/holystone"
            - --log-format=text
          env:
            - name: MY_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: MY_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: JOB_CONTAINER_IMAGE
              value: "holystone:0.1.0"
          ports:
            - {name: metrics, containerPort: 8080}
          securityContext:
            privileged: true
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /ready
              port: metrics
            periodSeconds: 3
            timeoutSeconds: 3
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: provisioner-config
              mountPath: /etc/provisioner/config
              readOnly: true
            # Only names are read here. The agent unmounts the copies of pods' volumes that come with it.
            - name: kubelet-pods
              mountPath: "/var/lib/kubelet/pods"
              mountPropagation: None
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: node-proc
              mountPath: /node/proc
              readOnly: true
            - name: state
              mountPath: /var/lib/holystone
            # Without propagation the pod would miss new disks, and keep the node from unmounting old ones.
            - name: "provisioner-dev"
              mountPath: "/dev"
            - name: "holystone-disks"
              mountPath: "/mnt/holystone"
              mountPropagation: HostToContainer
      volumes:
        - name: provisioner-config
          configMap:
            name: holystone-config
        - name: kubelet-pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: node-proc
          hostPath: {path: /proc, type: Directory}
        - name: state
          hostPath: {path: "/var/lib/holystone", type: DirectoryOrCreate}
        - name: "provisioner-dev"
          hostPath: {path: "/dev", type: DirectoryOrCreate}
        - name: "holystone-disks"
          hostPath: {path: "/mnt/holystone", type: DirectoryOrCreate}
---
# Source: holystone/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holystone-controller
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
  namespace: "holystone"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "holystone"
      app.kubernetes.io/instance: "holystone"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: holystone
        app.kubernetes.io/name: holystone
    spec:
      serviceAccountName: "holystone-controller"
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "holystone:0.1.0"
          command: [holystone, controller]
          args:
            - --controllers=reclaim,recovery,growth,unstick
            - --leader-elect-resource-name=holystone-controller
            - --log-format=text
            - "--kubelet-dir=/var/lib/kubelet"
          env:
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HOLYSTONE_IMAGE
              value: "holystone:0.1.0"
          ports:
            - {name: metrics, containerPort: 8080}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
---
# Source: holystone/templates/policy-claim-ref.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-claim-ref
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [UPDATE]
  matchConditions:
    - name: opens-the-volume
      expression: has(oldObject.spec.claimRef) && object.spec.?claimRef.?name.orValue('') == ''
    - name: looked-after-by-holystone
      expression: >-
        oldObject.metadata.?labels[?'holystone.dev/node'].hasValue()
          || oldObject.metadata.?finalizers.orValue([]).exists(name, name.startsWith('holystone.dev/'))
    # The binder takes back a binding that lost a race, before any pod has had the volume.
    - name: by-hand
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:holystone:holystone-agent',
          'system:serviceaccount:holystone:holystone-controller',
          'system:serviceaccount:kube-system:persistent-volume-binder',
          'system:kube-controller-manager'])
    # The chart names an installation after its agent's account.
    - name: not-by-another-installation
      expression: >-
        !('system:serviceaccount:' + oldObject.metadata.?annotations[?'holystone.dev/installation'].orValue(''))
          .startsWith(request.userInfo.username + '/')
  validations:
    # What is left is a reservation by name on a volume that shows no trace of a claim.
    - expression: >-
        oldObject.spec.claimRef.?uid.orValue('') == ''
          && oldObject.spec.claimRef.?namespace.orValue('') != 'holystone.dev'
          && !['pv.kubernetes.io/bound-by-controller', 'holystone.dev/release'].exists(name,
            oldObject.metadata.?annotations[?name].hasValue())
      messageExpression: >-
        'clearing the claimRef would offer ' + request.name + ' to any claim with its old data; to see how to erase'
        + ' it or to give it back, run: holystone why pv/' + request.name
      reason: Forbidden
---
# Source: holystone/templates/policy-own-node.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-own-node
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", batch, holystone.dev]
        apiVersions: ["*"]
        resources: [persistentvolumes, nodes, jobs, localdisks, localpools, erasurerecords, recordchains, volumemoves]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:holystone:holystone-agent'
  variables:
    # The API server takes this from the pod that the token was issued to.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: resource
      expression: request.resource.resource
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"
    - name: provisioner
      expression: "'local-volume-provisioner-' + variables.node"
  validations:
    - expression: variables.node != ''
      message: an agent's token must be that of a pod on a node
      reason: Forbidden
    # A label holds at most 63 characters of a node's name, the last 17 of them a digest.
    - expression: >-
        variables.resource == 'nodes' || variables.versions.all(o,
          [o.metadata.?labels[?(variables.resource == 'jobs' ? 'kubernetes.io/hostname' : 'holystone.dev/node')]
            .orValue(variables.resource == 'jobs' ? '' : variables.node)].all(label,
            label == variables.node || (size(variables.node) > 63 && size(label) > 17
              && variables.node.startsWith(label.substring(0, size(label) - 17)))))
      messageExpression: "'the agent of ' + variables.node + ' may change only what is labelled for its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'persistentvolumes' || variables.versions.all(o, o.spec.?csi.driver.orValue('') == 'csi.holystone.dev'
          || o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('') == 'holystone.dev/local-path'
          ? o.metadata.?labels[?'holystone.dev/node'].hasValue() : has(o.spec.local) &&
          [o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('')].all(owner,
            owner.startsWith(variables.provisioner)
              && owner.substring(size(variables.provisioner)).matches('^(-[0-9a-f-]{36})?$')))
      messageExpression: "'the agent of ' + variables.node + ' may change only local PVs that were published for its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'persistentvolumes' || request.operation != 'CREATE' || variables.versions.all(o,
          o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('') != 'holystone.dev/local-path'
            || [].exists(base,
              o.spec.?hostPath.path.orValue(o.spec.?local.path.orValue('')).startsWith(string(base) + '/')))
      message: an agent may publish a plain folder only below one of localPath.paths
      reason: Forbidden
    - expression: >-
        !(variables.resource in ['localdisks', 'localpools', 'erasurerecords', 'recordchains'])
          || variables.versions.all(o, o.spec.?node.orValue('') == variables.node)
      messageExpression: "'the agent of ' + variables.node + ' may change only the disks and records of its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'volumemoves' || (size(variables.versions) == 2 &&
          [variables.versions[0]].all(new, [variables.versions[1]].all(old,
            ['finalizers', 'ownerReferences'].all(field, new.metadata[?field] == old.metadata[?field])
              && [new, old].all(o, o.status.all(field, new.status[?field] == old.status[?field]
                || (field in ['source', 'target'] && old.status[?(field + 'Node')].orValue('') == variables.node))))))
      messageExpression: "'the agent of ' + variables.node + ' may report only on its own side of a move'"
      reason: Forbidden
    - expression: variables.resource != 'recordchains' || request.name.startsWith('node-')
      message: an agent may not write the chains of the controllers and commands
      reason: Forbidden
    - expression: >-
        variables.resource != 'jobs' || request.operation == 'DELETE'
          || variables.versions.all(o, o.spec.template.spec.?nodeName.orValue('') == variables.node
            && !o.spec.template.spec.?automountServiceAccountToken.orValue(true)
            && o.spec.template.spec.?volumes.orValue([]).all(volume, has(volume.hostPath)))
      messageExpression: "'the agent of ' + variables.node + ' may run Jobs only on its own node, with its folders and no token'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' || (request.name == variables.node && size(variables.versions) == 2 &&
          [variables.versions[0]].all(new, [variables.versions[1]].all(old,
            ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field, new.metadata[?field] == old.metadata[?field])
              && ['unschedulable', 'providerID', 'podCIDRs'].all(field, new.spec[?field] == old.spec[?field])
              && new.spec.?taints.orValue([]).all(taint, taint in old.spec.?taints.orValue([]))
              && old.spec.?taints.orValue([]).all(taint,
                taint.key == "sig-storage-local-static-provisioner/agent-not-ready" || taint in new.spec.?taints.orValue([])))))
      messageExpression: "'the agent of ' + variables.node + ' may only remove the start-up taint from its own node'"
      reason: Forbidden
---
# Source: holystone/templates/policy-records.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-records
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [holystone.dev]
        apiVersions: ["*"]
        resources: [erasurerecords]
        operations: [UPDATE]
  validations:
    - expression: >-
        object.spec == oldObject.spec
          && ['holystone.dev/statement', 'holystone.dev/signature', 'holystone.dev/not-signed'].all(name,
            object.metadata.?annotations[?name] == oldObject.metadata.?annotations[?name])
          && ['holystone.dev/chain', 'holystone.dev/node'].all(name,
            object.metadata.?labels[?name] == oldObject.metadata.?labels[?name])
      message: an ErasureRecord cannot be edited; you may add labels and annotations of your own
      reason: Forbidden
---
# Source: holystone/templates/policy-retain.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-retain
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [UPDATE]
  matchConditions:
    - name: suspended-and-not-retained
      expression: >-
        object.metadata.?annotations[?'holystone.dev/suspended-policy'].hasValue()
          && object.metadata.annotations[?'holystone.dev/reclaim'].orValue('').lowerAscii() != 'retain'
    - name: by-hand
      expression: >-
        !request.userInfo.username.startsWith('system:serviceaccount:')
          && request.userInfo.username != 'system:kube-controller-manager'
  validations:
    - expression: >-
        object.spec != oldObject.spec
          || ['labels', 'annotations', 'finalizers'].exists(field, object.metadata[?field] != oldObject.metadata[?field])
      messageExpression: >-
        'nothing changed, and Retain is only temporary on this PV; to keep its data, run: kubectl annotate --overwrite pv '
        + request.name + ' holystone.dev/reclaim=Retain'
---
# Source: holystone/templates/policy-uninstall.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-uninstall
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: PersistentVolume}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "holystone"}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets]
        resourceNames: [holystone-agent]
        operations: [DELETE]
  variables:
    - name: guarded
      expression: params != null && params.metadata.?finalizers.orValue([]).exists(name, name.startsWith('holystone.dev/'))
    - name: phase
      expression: "variables.guarded ? params.?status.?phase.orValue('') : ''"
  validations:
    - expression: params != null
      message: "to finish uninstalling Holystone, wait until its pods are gone and run: holystone handback"
    - expression: variables.phase != 'Bound'
      message: bound volumes still have Holystone's finalizers; until handback, deleting them or their claims can hang
    - expression: "!(variables.phase in ['Released', 'Failed'])"
      messageExpression: >-
        'released PV ' + params.metadata.name + (params.spec.persistentVolumeReclaimPolicy == 'Retain'
          ? ' stays as it is; see: holystone restore --list'
          : ' is not held; a provisioner that starts before handback may erase it')
---
# Source: holystone/templates/policy-claim-ref.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-claim-ref
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-claim-ref
  validationActions: [Deny]
---
# Source: holystone/templates/policy-own-node.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-own-node
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-own-node
  validationActions: [Deny]
---
# Source: holystone/templates/policy-records.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-records
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-records
  validationActions: [Deny]
---
# Source: holystone/templates/policy-retain.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-retain
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-retain
  validationActions: [Warn]
---
# Source: holystone/templates/policy-uninstall.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-uninstall
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-uninstall
  validationActions: [Warn]
---
# Source: holystone/templates/policy-uninstall.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-uninstall-pvs
  labels:
    app.kubernetes.io/name: "holystone"
    app.kubernetes.io/instance: "holystone"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: holystone-uninstall
  validationActions: [Warn]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
