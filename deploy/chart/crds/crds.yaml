# Written by deploy/render.sh.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localdisks.holystone.dev
spec:
  group: holystone.dev
  names:
    categories:
    - holystone
    kind: LocalDisk
    plural: localdisks
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.path
      name: Path
      type: string
    - jsonPath: .status.capacity
      name: Capacity
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.persistentVolume
      name: Volume
      type: string
    - jsonPath: .status.claim.name
      name: Claim
      type: string
    - jsonPath: .status.progress.summary
      name: Progress
      type: string
    - jsonPath: .status.waiting.reason
      name: Waiting
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.storageClass
      name: Class
      priority: 1
      type: string
    - jsonPath: .spec.identity.id
      name: Identity
      priority: 1
      type: string
    - jsonPath: .spec.identity.weak
      name: Weak
      priority: 1
      type: boolean
    - jsonPath: .status.waiting.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Which disk this is, and what an admin has decided about it.
            properties:
              agentPath:
                description: Where the agent has it.
                type: string
              cordoned:
                description: A cordoned disk is offered to no new claim.
                type: boolean
              decision:
                description: >-
                  Set by `holystone disk`, and removed by the agent when it acts on it or refuses
                  it.
                nullable: true
                properties:
                  action:
                    enum:
                    - Erase
                    - Adopt
                    type: string
                  claimUID:
                    description: >-
                      The last claim when the decision was taken. It does not apply to the data of a
                      later one.
                    type: string
                  reserveFor:
                    description: "With Adopt: the only claim that may have the disk."
                    nullable: true
                    properties:
                      name:
                        type: string
                      namespace:
                        type: string
                      uid:
                        type: string
                    type: object
                required:
                - action
                type: object
              identity:
                description: Tells one disk from another, whatever path leads to it.
                properties:
                  id:
                    type: string
                  kind:
                    enum:
                    - Device
                    - Mount
                    - Folder
                    type: string
                  weak:
                    description: A weak identity may change at a reboot, or be shared by another disk.
                    type: boolean
                required:
                - id
                - kind
                type: object
              node:
                type: string
              path:
                description: Where the node has it.
                type: string
              storageClass:
                type: string
            required:
            - agentPath
            - identity
            - node
            - path
            - storageClass
            type: object
          status:
            description: What the agent last saw and did.
            properties:
              availableSince:
                description: >-
                  When its PV became Available. A later time on the PV shows that it was claimed
                  unseen.
                format: date-time
                nullable: true
                type: string
              capacity:
                description: The size that its PV offers.
                nullable: true
                type: string
              claim:
                description: The last claim to have it, until it is erased.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              contents:
                description: "The dirty mark: everything but Clean is dirty."
                enum:
                - Unknown
                - Clean
                - Doubted
                - Offered
                - Adopted
                - Used
                - Unexplained
                type: string
              damaged:
                description: An erasure was stopped midway, so part of the data is gone.
                type: boolean
              erasure:
                description: An erasure that has begun.
                nullable: true
                properties:
                  checkpoint:
                    description: Where a restart goes on, as JSON.
                    nullable: true
                    type: string
                  claim:
                    description: The claim whose data it is.
                    nullable: true
                    properties:
                      name:
                        type: string
                      namespace:
                        type: string
                      uid:
                        type: string
                    type: object
                  destroyed:
                    description: Some data is, or may be, gone already.
                    type: boolean
                  failure:
                    nullable: true
                    properties:
                      count:
                        format: int64
                        minimum: 0
                        type: integer
                      message:
                        type: string
                      reclaimRequests:
                        description: >-
                          The release's count of `holystone reclaim` requests at the time. A higher one
                          retries at once.
                        format: int64
                        minimum: 0
                        type: integer
                      retryAt:
                        format: date-time
                        type: string
                    required:
                    - count
                    - message
                    - retryAt
                    type: object
                  finishedAt:
                    description: Set once it has passed its check.
                    format: date-time
                    nullable: true
                    type: string
                  method:
                    type: string
                  ordered:
                    description: An admin ordered it, so neither Retain nor an undo period stops it.
                    type: boolean
                  release:
                    description: Absent if an admin or the class ordered it for a disk with no PV.
                    nullable: true
                    properties:
                      claimUID:
                        type: string
                      volumeUID:
                        type: string
                    required:
                    - claimUID
                    - volumeUID
                    type: object
                  startedAt:
                    format: date-time
                    type: string
                required:
                - method
                - startedAt
                type: object
              overlaps:
                description: >-
                  The identities of other entries that lead to its storage. They stay off limits
                  while it is Missing.
                items:
                  type: string
                type: array
              persistentVolume:
                description: Its PV, or the last one that it had.
                nullable: true
                type: string
              progress:
                nullable: true
                properties:
                  doneBytes:
                    format: int64
                    minimum: 0
                    type: integer
                  files:
                    format: int64
                    minimum: 0
                    type: integer
                  summary:
                    description: For people, such as `42%, 3m left`.
                    type: string
                  totalBytes:
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - doneBytes
                - files
                - summary
                - totalBytes
                type: object
              reservedFor:
                description: "While it is Adopted: the only claim that may have it."
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              rootAttributes:
                description: >-
                  Owner, mode and extended attributes of its root when it was first found, as
                  JSON.
                nullable: true
                type: string
              since:
                description: When it entered this state.
                format: date-time
                nullable: true
                type: string
              sizeBytes:
                format: int64
                minimum: 0
                nullable: true
                type: integer
              state:
                enum:
                - Found
                - Checking
                - Available
                - Bound
                - Released
                - Held
                - Retained
                - Erasing
                - Quarantined
                - Cordoned
                - Missing
                type: string
              waiting:
                description: Why something is not going on.
                nullable: true
                properties:
                  message:
                    description: What is awaited, and what an admin can do about it.
                    type: string
                  reason:
                    description: One word in CamelCase, for programs.
                    type: string
                required:
                - message
                - reason
                type: object
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.identity.id
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: erasurerecords.holystone.dev
spec:
  group: holystone.dev
  names:
    categories:
    - holystone
    kind: ErasureRecord
    plural: erasurerecords
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.claim.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claim.name
      name: Claim
      type: string
    - jsonPath: .spec.method
      name: Method
      type: string
    - jsonPath: .spec.check
      name: Check
      type: string
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.level
      name: Level
      type: string
    - jsonPath: .spec.finishedAt
      name: Finished
      type: date
    - jsonPath: .spec.path
      name: Path
      priority: 1
      type: string
    - jsonPath: .spec.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: One erasure, or the reason that there was none.
            properties:
              bytes:
                format: int64
                minimum: 0
                nullable: true
                type: integer
              cause:
                description: Released, Reclaim, DiskErase, NewDisk, DiskForget or Lost.
                nullable: true
                type: string
              check:
                description: How the result was checked.
                nullable: true
                type: string
              claim:
                description: The claim whose data it was.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              dataMayRemain:
                description: >-
                  The method does not overwrite or remove everything, or its result was not
                  checked.
                nullable: true
                type: boolean
              disk:
                description: The LocalDisk, if the volume had one.
                nullable: true
                type: string
              files:
                format: int64
                minimum: 0
                nullable: true
                type: integer
              finishedAt:
                format: date-time
                type: string
              identity:
                nullable: true
                type: string
              level:
                description: >-
                  What was done to the data, from least to most. It states a fact, and never that
                  a standard is met.
                enum:
                - None
                - Unlinked
                - Unmapped
                - Overwritten
                - KeyDestroyed
                - Sanitized
                nullable: true
                type: string
              message:
                description: The cause of a failure, or the end of a cleaner command's output.
                nullable: true
                type: string
              method:
                description: What was really done, which may be more than what was asked for.
                nullable: true
                type: string
              model:
                description: The drive's model.
                nullable: true
                type: string
              node:
                nullable: true
                type: string
              outcome:
                enum:
                - Erased
                - Failed
                - Abandoned
                - NotErased
                type: string
              path:
                nullable: true
                type: string
              persistentVolume:
                nullable: true
                type: string
              requestedBy:
                description: The Kubernetes user who ran the command.
                nullable: true
                type: string
              serial:
                description: The drive's serial number.
                nullable: true
                type: string
              startedAt:
                format: date-time
                type: string
              toolVersion:
                description: The version of Holystone that erased, or else of the one that wrote the record.
                nullable: true
                type: string
              volumeUID:
                nullable: true
                type: string
            required:
            - finishedAt
            - outcome
            - startedAt
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.identity
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localpools.holystone.dev
spec:
  group: holystone.dev
  names:
    categories:
    - holystone
    kind: LocalPool
    plural: localpools
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .status.held
      name: Held
      type: string
    - jsonPath: .status.erasing
      name: Erasing
      type: string
    - jsonPath: .status.free
      name: Free
      type: string
    - jsonPath: .status.waiting.reason
      name: Waiting
      type: string
    - jsonPath: .status.store
      name: Store
      priority: 1
      type: string
    - jsonPath: .status.waiting.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Which pool this is.
            properties:
              node:
                type: string
              pool:
                description: Its name in the agent's configuration, and in a StorageClass's parameters.
                type: string
            required:
            - node
            - pool
            type: object
          status:
            description: What the agent last saw. Sizes are quantities.
            properties:
              erasing:
                description: By volumes that are due to be erased.
                type: string
              free:
                type: string
              held:
                description: By volumes in their undo period, or kept by a pause.
                type: string
              place:
                description: The filesystem or devices that it was last seen on, as JSON.
                nullable: true
                type: string
              size:
                description: The sum of the next four. What other programs use is left out.
                type: string
              store:
                description: Its folder or volume group.
                type: string
              used:
                description: By volumes that are bound, retained, being made or waiting for an admin.
                type: string
              waiting:
                description: Why it makes no volumes.
                nullable: true
                properties:
                  message:
                    description: What is awaited, and what an admin can do about it.
                    type: string
                  reason:
                    description: One word in CamelCase, for programs.
                    type: string
                required:
                - message
                - reason
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: recordchains.holystone.dev
spec:
  group: holystone.dev
  names:
    categories:
    - holystone
    kind: RecordChain
    plural: recordchains
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: The signed ends of one writer's ErasureRecords.
            properties:
              head:
                description: >-
                  The numbers of the first and last record, the last one's hash, and the public
                  key.
                properties:
                  signature:
                    description: In base64.
                    type: string
                  text:
                    description: JSON, byte for byte as it was signed.
                    type: string
                type: object
              node:
                description: The node whose agent writes it. The controllers and commands have none.
                nullable: true
                type: string
              pending:
                description: The last record, until it is known to have been created.
                nullable: true
                properties:
                  signature:
                    description: In base64.
                    type: string
                  text:
                    description: JSON, byte for byte as it was signed.
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.holystone.dev
spec:
  group: holystone.dev
  names:
    categories:
    - holystone
    kind: VolumeMove
    plural: volumemoves
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claims
      name: Claims
      type: string
    - jsonPath: .status.sourceNode
      name: From
      type: string
    - jsonPath: .status.targetNode
      name: To
      type: string
    - jsonPath: .status.stage
      name: Stage
      type: string
    - jsonPath: .status.waiting.reason
      name: Waiting
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.failure
      name: Failure
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What is moved, and where to. It cannot be changed.
            properties:
              bandwidth:
                description: In bytes per second.
                format: int64
                minimum: 0
                nullable: true
                type: integer
              claims:
                description: They must be on one node.
                items:
                  type: string
                type: array
              class:
                description: The StorageClass of the new volumes. Without it each keeps its own.
                nullable: true
                type: string
              namespace:
                type: string
              size:
                description: The bytes of each new filesystem. Without it each is as large as the old one.
                format: int64
                minimum: 0
                nullable: true
                type: integer
              to:
                description: The node. Without it the scheduler chooses another one.
                nullable: true
                type: string
            required:
            - claims
            - namespace
            type: object
            x-kubernetes-validations:
            - message: delete the move and make another
              rule: self == oldSelf
          status:
            properties:
              failure:
                description: Why it was given up.
                nullable: true
                type: string
              hasStoppedPods:
                description: >-
                  From then on a claim that is deleted counts as deleted by the move, and is made
                  again.
                type: boolean
              namespaceUID:
                type: string
              since:
                description: When it entered this stage.
                format: date-time
                nullable: true
                type: string
              source:
                description: Written by the agent of the source's node alone.
                properties:
                  address:
                    type: string
                  publicKey:
                    description: Made for this move. The private half never leaves the agent's memory.
                    type: string
                type: object
              sourceNode:
                type: string
              stage:
                enum:
                - Requested
                - Placing
                - Copying
                - Stopping
                - Checking
                - Switching
                - Done
                - Cancelling
                - Cancelled
                type: string
              target:
                description: Written by the agent of the target's node alone.
                properties:
                  bytes:
                    description: Received since the agent took the move up.
                    format: int64
                    minimum: 0
                    type: integer
                  copied:
                    description: The last pass that has ended for all volumes.
                    enum:
                    - First
                    - Last
                    - null
                    nullable: true
                    type: string
                  failures:
                    description: Of the present pass.
                    format: int64
                    minimum: 0
                    type: integer
                  isWriting:
                    description: Set before the first write. While it is set, the new volumes are not released.
                    type: boolean
                  problem:
                    nullable: true
                    type: string
                  publicKey:
                    type: string
                  seenAt:
                    description: Renewed while it writes, to show that the agent still runs.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              targetNode:
                type: string
              volumes:
                items:
                  properties:
                    bytes:
                      description: What the new PV must have.
                      format: int64
                      minimum: 0
                      type: integer
                    claim:
                      description: As it was before the move.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        uid:
                          type: string
                      type: object
                    class:
                      type: string
                    source:
                      description: The old PV.
                      type: string
                    successor:
                      description: The claim as it is made again, but for its volume, as JSON.
                      type: string
                    target:
                      description: The new PV.
                      type: string
                    temporaryClaimUID:
                      description: Of the claim, in Holystone's namespace, that has the new PV until the switch.
                      type: string
                  type: object
                type: array
              waiting:
                description: Why something is not going on.
                nullable: true
                properties:
                  message:
                    description: What is awaited, and what an admin can do about it.
                    type: string
                  reason:
                    description: One word in CamelCase, for programs.
                    type: string
                required:
                - message
                - reason
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
